#ifndef UOPD_ENGINE_KERNEL_SIZE_FORMULA_H_
#define UOPD_ENGINE_KERNEL_SIZE_FORMULA_H_

#include <optional>

#include "engine/ir/uop.h"
#include "engine/program/size_formula.h"

namespace uopd {

// An integer expression of constants and variables, in the form that a runtime evaluates. A
// variable goes by its slot. None if `size` is long, or has an op that formulas lack.
//   2 * n + 1   ->   n, 2, multiply, 1, add
std::optional<SizeFormula> FormulaOf(const UOp& size);

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_SIZE_FORMULA_H_
