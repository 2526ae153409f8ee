#ifndef UOPD_ENGINE_RUNTIME_SIZE_FORMULA_H_
#define UOPD_ENGINE_RUNTIME_SIZE_FORMULA_H_

#include <cstdint>
#include <optional>

#include "absl/types/span.h"
#include "engine/program/size_formula.h"

namespace uopd {

// Safe on any formula. None if it is empty or malformed, names a variable that is not there, or
// overflows. Division by zero gives 0, as in kernels.
std::optional<int64_t> EvaluateSize(const SizeFormula& formula,
                                    absl::Span<const int64_t> variables);

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_SIZE_FORMULA_H_
