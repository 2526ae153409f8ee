#include "engine/loops/verify/linear_kernel.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/ir/print.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

using Kind = Instruction::Kind;

// The number of operands, or -1 if it depends on the op.
int OperandCount(Kind kind) {
  switch (kind) {
    case Kind::kCompute:
      return -1;
    case Kind::kLoad:
    case Kind::kStore:
    case Kind::kLoadMatrices:
    case Kind::kLoadTransposedMatrices:
      return 4;
    case Kind::kCopy:
      return 3;
    case Kind::kOffset:
    case Kind::kCarry:
    case Kind::kEndLoop:
    case Kind::kMerge:
      return 2;
    case Kind::kInduction:
    case Kind::kExit:
    case Kind::kIf:
      return 1;
    default:
      return 0;
  }
}

bool IsAddress(Kind kind) {
  return kind == Kind::kParameter || kind == Kind::kScratch || kind == Kind::kData ||
         kind == Kind::kOffset;
}

bool IsAccess(Kind kind) { return OperandCount(kind) == 4; }

// A region is the whole kernel, a loop or an If. It is named by the position of its kLoop or kIf.
constexpr ValueId kWholeKernel = kNoValue;

class LinearVerifier {
 public:
  explicit LinearVerifier(const LinearKernel& kernel)
      : kernel_(kernel), code_(kernel.instructions), regions_(code_.size()) {}

  absl::Status Run() {
    for (ValueId i = 0; i < std::ssize(code_); ++i) {
      UOPD_RETURN_IF_ERROR(CheckOperands(i));
      UOPD_RETURN_IF_ERROR(CheckStructure(i));
      if (!HasRightTypes(code_[i])) return Fault(i, "has an operand of the wrong type");
      if (code_[i].kind == Kind::kScratch &&
          (code_[i].immediate < 0 || code_[i].immediate > kernel_.scratch_bytes)) {
        return Fault(i, "is outside the scratch memory");
      }
    }
    return open_.size() == 1 ? absl::OkStatus() : Fault(open_.back(), "is never closed");
  }

 private:
  template <typename... Parts>
  absl::Status Fault(ValueId i, const Parts&... problem) const {
    const UOp& node = code_[i].node;
    return absl::InternalError(
        absl::StrCat("instruction ", i, node ? ", " + Describe(node) : "", ": ", problem...));
  }

  // Whether `value` is defined before `user`, in a region that is still open or is `also`.
  bool Dominates(ValueId value, ValueId user, ValueId also = kWholeKernel) const {
    return value >= 0 && value < user &&
           (regions_[value] == also || std::ranges::count(open_, regions_[value]) > 0);
  }

  absl::Status CheckOperands(ValueId i) const {
    const Instruction& instruction = code_[i];
    const Kind kind = instruction.kind;
    if (OperandCount(kind) >= 0 && OperandCount(kind) != std::ssize(instruction.operands)) {
      return Fault(i, "has ", instruction.operands.size(), " operands, not ", OperandCount(kind));
    }
    for (size_t n = 0; n < instruction.operands.size(); ++n) {
      const ValueId operand = instruction.operands[n];
      const bool is_optional = (IsAccess(kind) && n > 0) || (kind == Kind::kCopy && n == 2);
      // The end of the loop checks what a kCarry brings back from there.
      if ((is_optional && operand == kNoValue) || (kind == Kind::kCarry && n == 1)) continue;
      const bool leaves_region = kind == Kind::kExit || (kind == Kind::kMerge && n == 1);
      if (!Dominates(operand, i, leaves_region ? just_closed_ : kWholeKernel)) {
        return Fault(i, "its operand ", operand, " does not dominate it");
      }
    }
    return absl::OkStatus();
  }

  bool Opens(ValueId region, Kind kind) const {
    return region != kWholeKernel && code_[region].kind == kind;
  }

  absl::Status CheckStructure(ValueId i) {
    const Kind kind = code_[i].kind;
    const ValueId region = regions_[i] = open_.back();
    if (kind == Kind::kInduction || kind == Kind::kCarry) {
      const Kind before = i > 0 ? code_[i - 1].kind : Kind::kCompute;
      if ((before != Kind::kLoop && before != Kind::kInduction && before != Kind::kCarry) ||
          regions_[code_[i].operands[0]] == region) {
        return Fault(i, "must be at the head of a loop, and start from a value outside it");
      }
    } else if (kind == Kind::kExit || kind == Kind::kMerge) {
      if (!Opens(just_closed_, kind == Kind::kExit ? Kind::kLoop : Kind::kIf)) {
        return Fault(i, "does not follow the end of its loop or If");
      }
      return absl::OkStatus();
    } else if (kind == Kind::kLoop || kind == Kind::kIf) {
      open_.push_back(i);
    } else if (kind == Kind::kEndLoop || kind == Kind::kEndIf) {
      if (!Opens(region, kind == Kind::kEndLoop ? Kind::kLoop : Kind::kIf)) {
        return Fault(i, "closes a region of another kind");
      }
      if (kind == Kind::kEndLoop) UOPD_RETURN_IF_ERROR(CheckBackEdge(region, i));
      open_.pop_back();
      just_closed_ = region;
      return absl::OkStatus();
    }
    just_closed_ = kWholeKernel;
    return absl::OkStatus();
  }

  absl::Status CheckBackEdge(ValueId loop, ValueId end) const {
    const ValueId counter = code_[end].operands[0];
    if (code_[counter].kind != Kind::kInduction || regions_[counter] != loop) {
      return Fault(end, "does not test an induction variable of its own loop");
    }
    for (ValueId i = loop + 1; code_[i].kind == Kind::kInduction || code_[i].kind == Kind::kCarry;
         ++i) {
      if (code_[i].kind != Kind::kCarry) continue;
      const ValueId next = code_[i].operands[1];
      if (!Dominates(next, end) || code_[next].dtype != code_[i].dtype) {
        return Fault(i, "its operand ", next, " is no value of its type at the end of its loop");
      }
    }
    return absl::OkStatus();
  }

  bool HasRightTypes(const Instruction& instruction) const {
    const auto& operands = instruction.operands;
    const auto type = [&](size_t n) { return code_[operands[n]].dtype; };
    const auto is_address = [&](size_t n) { return IsAddress(code_[operands[n]].kind); };
    const auto is_gate = [&](size_t n) { return operands[n] == kNoValue || type(n).is_bool(); };
    if (IsAccess(instruction.kind)) {
      return is_address(0) && (operands[1] == kNoValue || type(1).is_int()) && is_gate(2) &&
             (operands[3] == kNoValue || type(3) == instruction.dtype);
    }
    switch (instruction.kind) {
      case Kind::kCompute:
        if (!ops::kAlu.contains(instruction.op)) return true;
        if (std::ssize(operands) != InfoOf(instruction.op).min_sources) return false;
        for (size_t n = instruction.op == Op::kWhere ? 1 : 0; n < operands.size(); ++n) {
          const bool compares = ops::kComparison.contains(instruction.op);
          if (type(n) != (compares ? type(0) : instruction.dtype)) return false;
        }
        return instruction.op != Op::kWhere || is_gate(0);
      case Kind::kOffset:
        return is_address(0) && type(1) == dtypes::kIndex;
      case Kind::kCopy:
        return is_address(0) && is_address(1) && is_gate(2);
      case Kind::kIf:
        return type(0) == dtypes::kBool;
      case Kind::kEndLoop:
        return type(0) == type(1);
      case Kind::kInduction:
      case Kind::kCarry:
      case Kind::kExit:
        return type(0) == instruction.dtype;
      case Kind::kMerge:
        return type(0) == instruction.dtype && type(1) == instruction.dtype;
      default:
        return true;
    }
  }

  const LinearKernel& kernel_;
  const std::vector<Instruction>& code_;
  std::vector<ValueId> regions_;  // Where each instruction is.
  std::vector<ValueId> open_ = {kWholeKernel};
  ValueId just_closed_ = kWholeKernel;  // The region that a kExit or kMerge here would leave.
};

}  // namespace

absl::Status VerifyLinearKernel(const LinearKernel& kernel) { return LinearVerifier(kernel).Run(); }

}  // namespace uopd
