#ifndef UOPD_ENGINE_BACKENDS_CPU_LOOPS_INTERIOR_H_
#define UOPD_ENGINE_BACKENDS_CPU_LOOPS_INTERIOR_H_

#include "absl/functional/function_ref.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// A padded window needs its bounds checks only near an image's edges. Calls `emit` twice, under
// opposite conditions: with `expressions` rid of the checks that nearly always pass, where they
// pass in every lane, and with them as they are. Calls it once if that would gain little.
void SplitOffInterior(NestBuilder& builder, const UOps& expressions, const Lanes& lanes,
                      absl::FunctionRef<void(const UOps&)> emit);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_LOOPS_INTERIOR_H_
