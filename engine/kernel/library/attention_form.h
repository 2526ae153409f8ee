#ifndef UOPD_ENGINE_KERNEL_LIBRARY_ATTENTION_FORM_H_
#define UOPD_ENGINE_KERNEL_LIBRARY_ATTENTION_FORM_H_

#include <optional>

#include "engine/kernel/library/library_form.h"
#include "engine/kernel/nest.h"

namespace uopd {

// States a kernel of the attention family as a library call, if it is the forward pass of PyTorch's
// scaled_dot_product_attention: on 16-bit floats of constant sizes, causal or with no mask.
//
// Other spellings are left to generated code. A library skips masked values even if they are NaN,
// as PyTorch's own kernels for that op do.
std::optional<LibraryForm> AttentionForm(const FusedKernel& kernel);

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_LIBRARY_ATTENTION_FORM_H_
