#ifndef UOPD_ENGINE_KERNEL_LIBRARY_CONVOLUTION_FORM_H_
#define UOPD_ENGINE_KERNEL_LIBRARY_CONVOLUTION_FORM_H_

#include <optional>

#include "engine/kernel/library/convolution.h"
#include "engine/kernel/library/library_form.h"

namespace uopd {

// States a convolution that ends in `store` as a library call. None unless its three tensors are
// dense with their channels last, and its epilogue is at most a cast and a bias for each filter.
std::optional<LibraryForm> ConvolutionForm(const Convolution& convolution, const Epilogue& epilogue,
                                           const UOp& store);

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_LIBRARY_CONVOLUTION_FORM_H_
