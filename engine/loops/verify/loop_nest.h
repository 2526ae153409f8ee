#ifndef UOPD_ENGINE_LOOPS_VERIFY_LOOP_NEST_H_
#define UOPD_ENGINE_LOOPS_VERIFY_LOOP_NEST_H_

#include "absl/status/status.h"
#include "engine/loops/decompose/decompose.h"
#include "engine/loops/loop_nest.h"

// Verifiers of a LoopNest. Errors are those of engine/ir/stage_error.h.

namespace uopd {

// The nest meets the rules of engine/loops/loop_nest.h: its statements are well formed, and its
// expressions have only the permitted ops, with the right types. It also meets those of
// engine/ir/expression_checker.h on ranges and bounds.
absl::Status VerifyLoopNest(const LoopNest& nest);

// Also checks that the nest's arithmetic has only the primitives that Decompose promises.
absl::Status VerifyDecomposed(const LoopNest& nest, const NativeOps& native);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_VERIFY_LOOP_NEST_H_
