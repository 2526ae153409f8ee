#ifndef UOPD_ENGINE_LOWER_LOWER_BUCKETS_H_
#define UOPD_ENGINE_LOWER_LOWER_BUCKETS_H_

#include "engine/lower/loop_nest.h"
#include "engine/optimize/steps.h"
#include "engine/program/target.h"
#include "engine/schedule/workspace.h"
#include "engine/symbolic/buckets.h"

namespace uopd {

// A task owns a run of rows. It sorts the terms whose keys name them, keeping their order, and then
// sums each row in registers and runs the nest's stores on it.
LoopNest LowerBuckets(const Nest& nest, const Buckets& buckets, const Target& target, Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOWER_LOWER_BUCKETS_H_
