#include "engine/loops/to_instructions.h"

#include <utility>

#include "engine/ir/stage_error.h"
#include "engine/loops/linearize/linearize.h"
#include "engine/loops/verify/linear_kernel.h"
#include "engine/loops/verify/loop_nest.h"
#include "engine/program/status_macros.h"

namespace uopd {

absl::StatusOr<LinearKernel> ToInstructions(LoopNest nest, const NativeOps& native, bool verify) {
  if (verify) UOPD_RETURN_IF_ERROR(AfterStage("lower", VerifyLoopNest(nest)));
  nest = Decompose(std::move(nest), native);
  if (verify) UOPD_RETURN_IF_ERROR(AfterStage("decompose", VerifyDecomposed(nest, native)));
  UOPD_ASSIGN_OR_RETURN(LinearKernel kernel, Linearize(nest));
  if (verify) UOPD_RETURN_IF_ERROR(AfterStage("linearize", VerifyLinearKernel(kernel)));
  return kernel;
}

}  // namespace uopd
