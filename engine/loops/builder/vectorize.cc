#include "engine/loops/builder/vectorize.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/partial_buffers.h"
#include "engine/loops/builder/lane_access.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

constexpr int64_t kInt32Max = std::numeric_limits<int32_t>::max();

bool FitsInt32(const UOp& index) { return index.vmin() >= -kInt32Max && index.vmax() <= kInt32Max; }

bool Varies(const UOp& lowered) { return lowered && lowered.dtype().is_vector(); }

UOp AnyLane(const UOp& flags) { return Ne(Reduce(Op::kMax, Cast(flags, dtypes::kInt32), {}), 0); }

}  // namespace

int Lanes::count() const { return lane ? static_cast<int>(MaxExtent(lane)) : 1; }

UOp Vectorizer::Vector(const UOp& expression) {
  return Widen(Lower(expression), expression.dtype());
}

UOp Vectorizer::Widen(const UOp& value, DType scalar) const {
  if (value.is(Op::kConst)) return Const(scalar.Vec(count_), ConstValue(value));
  return Varies(value) ? Cast(value, scalar) : Broadcast(Cast(value, scalar), count_);
}

int64_t Vectorizer::Depth(const UOp& node) {
  return depths_.Get(node, [&](const UOp& u) {
    if (u.is(Op::kRange)) return u == lanes_.lane ? -1 : RangeId(u);
    int64_t depth = -1;
    for (const UOp& source : u.sources()) depth = std::max(depth, depths_.at(source));
    return depth;
  });
}

UOp Vectorizer::Lower(const UOp& expression) {
  const UOp lowered = lowered_.Get(expression, [&](const UOp& node) { return LowerNode(node); });
  return lowered ? lowered : Sum(Linear(expression));
}

UOp Vectorizer::Sum(const Linear& sum) {
  absl::InlinedVector<Linear::Term, 6> terms(sum.terms().begin(), sum.terms().end());
  if (terms.size() > 2) {
    std::ranges::sort(terms, {}, [&](const Linear::Term& term) {
      return std::pair(Depth(term.atom), term.atom.content_hash());
    });
  }
  // Sums wrap, so only the total needs to fit.
  const DType type = sum.bounds().Within(-kInt32Max, kInt32Max) ? dtypes::kInt32 : dtypes::kIndex;
  UOp uniform;
  UOp varying;
  for (const auto& [atom, scale] : terms) {
    UOp term = Lower(atom);
    if (Varies(term)) term = Cast(term, type);
    if (scale != 1) term = term * scale;
    UOp& part = Varies(term) ? varying : uniform;
    part = part ? part + term : term;
  }
  if (sum.constant() != 0 || (!uniform && !varying)) {
    uniform = uniform ? uniform + sum.constant() : IndexConst(sum.constant());
  }
  if (!varying || !uniform) return varying ? varying : uniform;
  return varying + Widen(uniform, type);
}

UOp Vectorizer::LowerNode(const UOp& node) {
  if (node == lanes_.lane) {
    Scalars numbers;
    for (int i = 0; i < count_; ++i) numbers.emplace_back(i);
    return VConst(dtypes::kInt32, std::move(numbers));
  }
  if (Linear::IsSum(node) || node.dtype().is_ptr()) return {};
  if (node.is(Op::kLoad)) return LowerLoad(node);
  return node.is(ops::kElementwise) ? LowerElementwise(node) : node;
}

UOp Vectorizer::LowerElementwise(const UOp& node) {
  if (node.is(Op::kCmplt) && node.source(0).dtype() == dtypes::kIndex && lanes_.lane) {
    // The terms that vary by lane move to the comparison's left side, which can then often be
    // hoisted out of the inner loop.
    const Linear left(node.source(0));
    const Linear right(node.source(1));
    Linear varying;
    Linear limit = Linear(right).Add(left, -1);
    for (const auto& [atom, scale] : limit.terms()) {
      if (Varies(Lower(atom))) varying.Add(atom, -scale);
    }
    limit.Add(varying, 1);
    if (!varying.terms().empty() && left.bounds().exact && right.bounds().exact &&
        varying.bounds().Within(-kInt32Max, kInt32Max) &&
        limit.bounds().Within(-kInt32Max, kInt32Max)) {
      return Lt(Sum(varying), Widen(Sum(limit), dtypes::kInt32));
    }
  }
  absl::InlinedVector<UOp, 3> operands;
  for (const UOp& source : node.sources()) operands.push_back(Lower(source));
  if (std::ranges::none_of(operands, Varies)) return node.WithSources(operands);

  const auto fits = [](const UOp& u) { return u.dtype() != dtypes::kIndex || FitsInt32(u); };
  constexpr OpSet kNarrowable =
      ops::kComparison | OpSet{Op::kDiv, Op::kMod, Op::kMax, Op::kMul, Op::kWhere, Op::kCast};
  const bool narrow =
      node.is(kNarrowable) && fits(node) && std::ranges::all_of(node.sources(), fits);
  const auto type_of = [&](const UOp& u) {
    return narrow && u.dtype() == dtypes::kIndex ? dtypes::kInt32 : u.dtype();
  };
  for (size_t i = 0; i < operands.size(); ++i)
    operands[i] = Widen(operands[i], type_of(node.source(i)));
  if (node.is(Op::kCast)) return Cast(operands[0], type_of(node));
  return UOp::Make(node.op(), type_of(node).Vec(count_), operands);
}

UOp Vectorizer::Gate(const UOp& gate) {
  UOp uniform;
  UOp varying;
  for (const UOp& conjunct : Conjuncts(gate)) {
    const UOp lowered = Lower(conjunct);
    UOp& part = Varies(lowered) ? varying : uniform;
    part = part ? part & lowered : lowered;
  }
  if (!varying || !uniform) return varying ? varying : uniform;
  return varying & Broadcast(uniform, count_);
}

UOp Vectorizer::LowerLoad(const UOp& load) {
  const UOp& buffer = BufferOf(load);
  const UOp& address = AddressOf(load);
  const UOp own_gate = IndexGate(AccessIndex(load));
  const UOp lowered_address = Lower(address);
  if (!Varies(lowered_address)) {
    const UOp gate = Gate(own_gate);
    if (!Varies(gate)) return Load(Index(buffer, {lowered_address}, gate));
    const UOp is_safe = IsPartial(buffer) ? AnyLane(Gate(Conjoin(own_gate, lanes_.gate)))
                                          : Gate(InRange(address, buffer.shape()[0]));
    const UOp value = Load(Index(buffer, {lowered_address}, is_safe));
    return Where(gate, Broadcast(value, count_), Const(load.dtype().Vec(count_), 0));
  }
  const UOp gate = Gate(Conjoin(own_gate, lanes_.gate));
  const LaneAccess access = ClassifyAccess(address, lanes_.lane, Varies(gate));
  if (access.kind == LaneAccess::Kind::kShuffled) {
    return ShuffledLoad(buffer, access.base, access.offsets, gate);
  }
  const bool contiguous = access.kind == LaneAccess::Kind::kContiguous;
  return Load(Index(buffer, {contiguous ? Sum(access.base) : lowered_address}, gate),
              load.dtype().Vec(count_));
}

// Loads whole vectors, of which the last ends with the last element that is wanted.
UOp Vectorizer::ShuffledLoad(const UOp& buffer, const Linear& base, const Ints& offsets,
                             const UOp& gate) {
  const int64_t span = std::ranges::max(offsets) + 1;
  const int64_t width = std::min<int64_t>(span, count_);
  UOps pieces;
  Ints picks(count_);
  for (int64_t first = 0; first < span; first += width) {
    const int64_t start = Varies(gate) ? first : std::min(first, span - width);
    Ints mask(width, count_);  // The lane after the gate's own is false.
    for (int lane = 0; lane < count_; ++lane) {
      if (offsets[lane] < first || offsets[lane] >= first + width) continue;
      picks[lane] = first + offsets[lane] - start;
      mask[offsets[lane] - start] = lane;
    }
    const UOp piece_gate = Varies(gate) ? Gep(Cat({gate, ConstLike(gate, false)}), mask) : gate;
    pieces.push_back(Load(Index(buffer, {Sum(Linear(base).Add(start))}, piece_gate),
                          buffer.dtype().Vec(static_cast<int>(width))));
  }
  if (width == 1) return Broadcast(pieces[0], count_);
  return Gep(pieces.size() == 1 ? pieces[0] : Cat(pieces), std::move(picks));
}

UOp Vectorizer::Store(const UOp& store) {
  const UOp& address = AddressOf(store);
  const UOp gate = Gate(Conjoin(IndexGate(AccessIndex(store)), lanes_.gate));
  UOp index = Lower(address);
  if (lanes_.lane) {
    const LaneAccess access = ClassifyAccess(address, lanes_.lane, /*masked=*/true);
    if (access.kind == LaneAccess::Kind::kContiguous) {
      index = Sum(access.base);
    } else if (!Varies(index)) {
      index = Broadcast(index, count_);  // The gate lets one lane through.
    }
  }
  return uopd::Store(Index(BufferOf(store), {index}, gate), Vector(StoreValue(store)));
}

// Exchanges ever smaller blocks across the diagonal.
void TransposeSquare(UOps& rows) {
  const auto count = static_cast<int64_t>(rows.size());
  for (int64_t block = count / 2; block >= 1; block /= 2) {
    Ints upper;
    Ints lower;
    for (int64_t lane = 0; lane < count; ++lane) {
      upper.push_back((lane & block) == 0 ? lane : count + lane - block);
      lower.push_back(upper.back() + block);
    }
    for (int64_t row = 0; row < count; ++row) {
      if ((row & block) != 0) continue;
      const UOp pair = Cat({rows[row], rows[row + block]});
      rows[row] = Gep(pair, upper);
      rows[row + block] = Gep(pair, lower);
    }
  }
}

}  // namespace uopd
