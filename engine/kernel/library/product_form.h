#ifndef UOPD_ENGINE_KERNEL_LIBRARY_PRODUCT_FORM_H_
#define UOPD_ENGINE_KERNEL_LIBRARY_PRODUCT_FORM_H_

#include <optional>

#include "engine/kernel/library/large_contraction.h"
#include "engine/kernel/library/library_form.h"

namespace uopd {

// States a contraction that ends in `store` as a batch of matrix products. None unless each operand
// is a matrix with one contiguous side, and one stride steps through the batch. The output's
// contiguous side becomes n, and a bias must run along it.
std::optional<LibraryForm> ProductForm(const LargeContraction& contraction,
                                       const Epilogue& epilogue, const UOp& store);

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_LIBRARY_PRODUCT_FORM_H_
