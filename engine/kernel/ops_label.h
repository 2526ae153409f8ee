#ifndef UOPD_ENGINE_KERNEL_OPS_LABEL_H_
#define UOPD_ENGINE_KERNEL_OPS_LABEL_H_

#include <string>

#include "engine/kernel/analyzed_kernel.h"

namespace uopd {

// The end of a kernel's name: up to five of its ops, in the order in which it applies them, such as
// "_max_sub_exp_sum_div". Index arithmetic is left out, as is what the family's name already says.
std::string OpsLabel(const AnalyzedKernel& kernel);

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_OPS_LABEL_H_
