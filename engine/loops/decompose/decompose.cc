#include "engine/loops/decompose/decompose.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"
#include "engine/loops/decompose/float_bits.h"
#include "engine/loops/decompose/integer_ops.h"
#include "engine/loops/decompose/narrow_float.h"
#include "engine/loops/decompose/transcendental.h"

namespace uopd {
namespace {

using namespace float_bits;  // NOLINT(google-build-using-namespace)

using Operands = absl::InlinedVector<UOp, 4>;

UOp Splat(const UOp& x, int lanes) {
  if (x.dtype().lanes() == lanes) return x;
  return x.is(Op::kConst) ? Const(x.dtype().Vec(lanes), ConstValue(x)) : Broadcast(x, lanes);
}

UOp Slice(const UOp& vector, int first, int count) {
  Ints lanes(count);
  std::iota(lanes.begin(), lanes.end(), first);
  return Gep(vector, std::move(lanes));
}

UOp RoundWithAdditions(Op op, const UOp& x) {
  const UOp one = ConstLike(x, 1);
  const UOp zero = ConstLike(x, 0);
  UOp magnitude = RoundMagnitude(Magnitude(x));
  const UOp nearest = FlipSign(magnitude, SignBit(x));
  if (op == Op::kTrunc) magnitude = magnitude - Where(Gt(magnitude, Magnitude(x)), one, zero);
  if (op == Op::kFloor) magnitude = Magnitude(nearest - Where(Gt(nearest, x), one, zero));
  if (op == Op::kCeil) magnitude = Magnitude(nearest + Where(Lt(nearest, x), one, zero));
  return FlipSign(magnitude, SignBit(x));
}

// x86's maximum gives its second operand if either is NaN, so only the first needs a test.
UOp MaxBySelection(const UOp& a, const UOp& b) {
  const auto is_number = [](const UOp& x) {
    return x.is(Op::kConst) && !std::isnan(ConstValue(x).AsFloat());
  };
  if (is_number(b)) return Where(Gt(b, a), b, a);
  UOp larger = Where(Gt(a, b), a, b);
  if (is_number(a)) return larger;
  const UOp bits = Bits(larger);
  return Float(bits | Where(IsNan(a), ConstLike(bits, -1), ConstLike(bits, 0)));
}

// Neither LLVM nor C defines a conversion that is out of range, so none is left to them.
UOp TruncateToInteger(const UOp& x, DType to) {
  const int bits = to.Vec(1).bytes() * 8;
  const DType wide = bits == 64 ? dtypes::kInt64 : dtypes::kInt32;
  const double limit = bits == 64 ? 0x1p63 : 0x1p31;
  const UOp least = ConstLike(x, -limit);
  if (!to.is_unsigned() || bits < 32) {
    return Cast(Cast(Where(Lt(Magnitude(x), limit), x, least), wide), to);
  }
  const UOp inside = Where(Lt(least, x) & Lt(x, 2 * limit), x, least);
  const UOp is_low = Lt(inside, limit);
  const UOp low_bits = Cast(Cast(Where(is_low, inside, inside - limit), wide), to);
  return Where(is_low, low_bits, low_bits | (uint64_t{1} << (bits - 1)));
}

// Expands one node at a time, given operands that are already primitive.
class Expander {
 public:
  explicit Expander(const NativeOps& native) : native_(native) {}

  UOp Expand(const UOp& node, Operands operands) const {
    const int lanes = node.dtype().lanes();
    if (node.is(ops::kAlu)) {
      for (size_t i = node.is(Op::kWhere) ? 1 : 0; i < operands.size(); ++i) {
        operands[i] = Splat(operands[i], lanes);
      }
      return Arithmetic(node.op(), std::move(operands));
    }
    switch (node.op()) {
      case Op::kCast:
        return Convert(operands[0], node.dtype());
      case Op::kBitcast:
        return Reinterpret(operands[0], node.dtype());
      case Op::kReduce:
        if (operands.size() == 1) return FoldLanes(ReduceOp(node), operands[0]);
        break;
      case Op::kVectorize:
        if (operands[0].is(Op::kConst) && std::ranges::count(operands, operands[0]) == lanes) {
          return Splat(operands[0], lanes);
        }
        break;
      default:
        break;
    }
    return std::ranges::equal(operands, node.sources()) ? node : node.WithSources(operands);
  }

 private:
  UOp Arithmetic(Op op, Operands operands) const {
    const DType type = operands.back().dtype();
    if (op == Op::kWhere) return Alu(op, operands);
    if (!type.is_float()) return ExpandIntegerOp(op, operands, native_.vector_division);
    if (!IsNarrowFloat(type)) return FloatArithmetic(op, operands);
    for (UOp& operand : operands) operand = Widen(operand);
    const UOp result = FloatArithmetic(op, operands);
    return result.dtype().is_bool() ? result : Narrow(result, type);
  }

  UOp FloatArithmetic(Op op, UOpSpan operands) const {
    const UOp& x = operands[0];
    if (op == Op::kPow && operands[1].is(Op::kConst)) {
      if (UOp simple = SimplePower(x, ConstValue(operands[1]).AsFloat())) return simple;
    }
    if (ops::kTranscendental.contains(op) && !native_.transcendentals) {
      return ExpandTranscendental(op, operands, native_.fma);
    }
    switch (op) {
      case Op::kSquare:
        return x * x;
      case Op::kSign:
        return Where(Lt(0, Magnitude(x)), FlipSign(ConstLike(x, 1), SignBit(x)), x);
      case Op::kRecip:
        return Fdiv(ConstLike(x, 1), x);
      case Op::kRsqrt:
        return Fdiv(ConstLike(x, 1), Alu(Op::kSqrt, {x}));
      case Op::kTrunc:
      case Op::kFloor:
      case Op::kCeil:
      case Op::kRound:
        return native_.rounding ? Alu(op, operands) : RoundWithAdditions(op, x);
      case Op::kMax:
        return native_.float_max ? Alu(op, operands) : MaxBySelection(x, operands[1]);
      default:
        return Alu(op, operands);
    }
  }

  bool HasNativeCasts(DType type) const {
    return native_.float16_casts && type.scalar() == ScalarType::kFloat16;
  }

  UOp Widen(const UOp& x) const {
    if (x.is(Op::kConst)) return Const(dtypes::kFloat32.Vec(x.dtype().lanes()), ConstValue(x));
    return HasNativeCasts(x.dtype()) ? Cast(x, dtypes::kFloat32) : WidenFloat(x);
  }

  UOp Narrow(const UOp& single, DType type) const {
    const bool rounds = native_.bfloat16_rounding && type.scalar() == ScalarType::kBFloat16;
    return rounds || HasNativeCasts(type) ? Cast(single, type) : NarrowFloat(single, type.scalar());
  }

  UOp Convert(UOp x, DType to) const {
    if (x.dtype().scalar() == to.scalar()) return x;
    if (IsNarrowFloat(x.dtype())) x = Widen(x);
    const DType from = x.dtype();
    if (to.is_bool()) return Ne(x, 0);
    if (from.is_bool() && to.is_float()) return Where(x, Const(to, 1), Const(to, 0));
    if (IsNarrowFloat(to)) {
      // An integer that float32 must round is beyond the range of every narrow type but bfloat16.
      const bool rounds_twice =
          IsDouble(x) || (from.is_int() && Width(x) >= 32 && to.scalar() == ScalarType::kBFloat16);
      return Narrow(rounds_twice ? RoundToOddSingle(x) : Cast(x, dtypes::kFloat32), to);
    }
    return from.is_float() && to.is_int() ? TruncateToInteger(x, to) : Cast(x, to);
  }

  // A bool is a byte in memory but not in registers.
  static UOp Reinterpret(const UOp& x, DType to) {
    const UOp bytes = x.dtype().is_bool() ? Cast(x, dtypes::kUInt8) : x;
    const DType type = to.is_bool() ? dtypes::kUInt8.Vec(to.lanes()) : to;
    const UOp result = bytes.dtype() == type ? bytes : UOp::Make(Op::kBitcast, type, {bytes});
    return to.is_bool() ? Ne(result, 0) : result;
  }

  // Combines the two halves until one lane is left. An odd lane waits for the end.
  UOp FoldLanes(Op op, const UOp& vector) const {
    const bool is_narrow = IsNarrowFloat(vector.dtype());
    UOp x = is_narrow ? Widen(vector) : vector;
    UOps odd_lanes;
    for (int lanes = x.dtype().lanes(); lanes > 1; lanes /= 2) {
      if (lanes % 2 == 1) odd_lanes.push_back(Slice(x, lanes - 1, 1));
      x = Arithmetic(op, {Slice(x, 0, lanes / 2), Slice(x, lanes / 2, lanes / 2)});
    }
    for (const UOp& lane : odd_lanes) x = Arithmetic(op, {x, lane});
    return is_narrow ? Narrow(x, vector.dtype()) : x;
  }

  const NativeOps native_;
};

void CollectRoots(std::vector<Statement>& body, std::vector<UOp*>& roots) {
  std::vector<std::vector<Statement>*> pending = {&body};
  while (!pending.empty()) {
    std::vector<Statement>& statements = *pending.back();
    pending.pop_back();
    for (Statement& statement : statements) {
      if (statement.control) roots.push_back(&statement.control);
      for (UOp& store : statement.stores) roots.push_back(&store);
      pending.push_back(&statement.body);
    }
  }
}

class Decomposer {
 public:
  explicit Decomposer(const NativeOps& native) : expander_(native), fuses_(native.fma) {}

  void Run(const std::vector<UOp*>& roots) {
    for (const UOp* root : roots) CountUses(*root);
    for (const UOp& node : order_) {
      UOp result = node.is(Op::kAdd) ? ShorterSum(node) : UOp();
      if (!result) {
        Operands operands;
        for (const UOp& source : node.sources()) operands.push_back(Result(source));
        result = expander_.Expand(node, std::move(operands));
      }
      nodes_[node.id()].result = std::move(result);
    }
    for (UOp* root : roots) *root = Result(*root);
  }

 private:
  struct Entry {
    int uses = 0;
    UOp result;
  };

  const UOp& Result(const UOp& node) const { return nodes_.at(node.id()).result; }

  // Also lists the nodes, each after its sources.
  void CountUses(const UOp& root) {
    std::vector<std::pair<const UOp*, size_t>> path;
    if (nodes_[root.id()].uses++ == 0) path.emplace_back(&root, 0);
    while (!path.empty()) {
      auto& [node, next] = path.back();
      if (next == node->sources().size()) {
        order_.push_back(*node);
        path.pop_back();
      } else if (const UOp& source = node->source(next++); nodes_[source.id()].uses++ == 0) {
        path.emplace_back(&source, 0);
      }
    }
  }

  // A float sum as one subtraction or one Mulacc; null if it is neither.
  UOp ShorterSum(const UOp& sum) const {
    const DType type = sum.dtype();
    if (!type.is_float() || IsNarrowFloat(type)) return {};
    const auto operand = [&](const UOp& x) { return Splat(Result(x), type.lanes()); };
    for (const int side : {1, 0}) {
      const UOp& term = sum.source(side);
      if (term.is(Op::kNeg) ||
          (term.is(Op::kMul) && operand(term.source(1)) == ConstLike(sum, -1))) {
        return operand(sum.source(1 - side)) - operand(term.source(0));
      }
    }
    for (const int side : {1, 0}) {
      const UOp& term = sum.source(side);
      if (fuses_ && term.is(Op::kMul) && nodes_.at(term.id()).uses == 1) {
        return Mulacc(operand(term.source(0)), operand(term.source(1)),
                      operand(sum.source(1 - side)));
      }
    }
    return {};
  }

  const Expander expander_;
  const bool fuses_;
  absl::flat_hash_map<const void*, Entry> nodes_;
  UOps order_;
};

}  // namespace

LoopNest Decompose(LoopNest nest, const NativeOps& native) {
  std::vector<UOp*> roots;
  CollectRoots(nest.body, roots);
  Decomposer(native).Run(roots);
  return nest;
}

}  // namespace uopd
