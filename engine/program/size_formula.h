#ifndef UOPD_ENGINE_PROGRAM_SIZE_FORMULA_H_
#define UOPD_ENGINE_PROGRAM_SIZE_FORMULA_H_

#include <cstdint>
#include <vector>

namespace uopd {

// One step of a size that depends on a run's variables. A formula lists its steps in postfix order.
struct SizeStep {
  // Serialized programs hold these numbers. kDiv rounds down.
  enum class Op : uint8_t { kConstant, kVariable, kAdd, kMul, kDiv, kMax };
  Op op = Op::kConstant;
  int64_t value = 0;  // The constant, which may be negative, or the variable's position.

  friend bool operator==(const SizeStep&, const SizeStep&) = default;
};

using SizeFormula = std::vector<SizeStep>;

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_SIZE_FORMULA_H_
