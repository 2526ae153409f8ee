#include "engine/runtime/size_formula.h"

#include <algorithm>
#include <iterator>

#include "absl/container/inlined_vector.h"

namespace uopd {
namespace {

using Op = SizeStep::Op;

// False if `op` takes no two operands, or overflows.
bool Apply(Op op, int64_t& left, int64_t right) {
  switch (op) {
    case Op::kAdd:
      return !__builtin_add_overflow(left, right, &left);
    case Op::kMul:
      return !__builtin_mul_overflow(left, right, &left);
    case Op::kDiv:
      if (left == INT64_MIN && right == -1) return false;
      left =
          right == 0 ? 0 : left / right - (left % right != 0 && (left < 0) != (right < 0) ? 1 : 0);
      return true;
    case Op::kMax:
      left = std::max(left, right);
      return true;
    default:
      return false;
  }
}

}  // namespace

std::optional<int64_t> EvaluateSize(const SizeFormula& formula,
                                    absl::Span<const int64_t> variables) {
  absl::InlinedVector<int64_t, 8> stack;
  for (const auto [op, value] : formula) {
    if (op == Op::kConstant) {
      stack.push_back(value);
    } else if (op == Op::kVariable && value >= 0 && value < std::ssize(variables)) {
      stack.push_back(variables[value]);
    } else if (stack.size() >= 2 && Apply(op, stack[stack.size() - 2], stack.back())) {
      stack.pop_back();
    } else {
      return std::nullopt;
    }
  }
  return stack.size() == 1 ? std::optional(stack[0]) : std::nullopt;
}

}  // namespace uopd
