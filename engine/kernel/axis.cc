#include "engine/kernel/axis.h"

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"
#include "engine/symbolic/simplify.h"

namespace uopd {

LoopBindings LoopBindings::With(const UOp& node, const UOp& value) const {
  LoopBindings more = *this;
  more.nodes_.push_back(node);
  more.values_.push_back(value);
  return more;
}

UOps LoopBindings::operator()(UOpSpan expressions) const {
  UOps results = Simplifier(nodes_, values_)(expressions);
  return counters_.empty() ? results : Simplifier(counters_, positions_)(results);
}

UOp Placeholder(DType type, const UOp& lane) {
  return Load(Index(Alloc(0, type, 1), {lane ? lane : IndexConst(0)}));
}

UOp Axis::size() const {
  if (empty()) return IndexConst(1);
  return IndexMul(RangeEnd(ranges_[0]), MaxExtent(UOpSpan(ranges_).subspan(1)));
}

int64_t Axis::max_size() const { return MaxExtent(ranges_); }

bool Axis::IsMultipleOf(int64_t factor) const { return ConstInt(IndexMod(size(), factor)) == 0; }

LoopBindings Axis::At(const UOp& position, LoopBindings bindings) const {
  if (ranges_.size() == 1) return bindings.With(ranges_[0], position);
  const UOp counter = Range(size(), -1 - RangeId(ranges_[0]));
  bindings.nodes_ = Concatenated(bindings.nodes_, ranges_);
  bindings.values_ = Concatenated(bindings.values_, Unflatten(counter, MaxExtents(ranges_)));
  bindings.counters_.push_back(counter);
  bindings.positions_.push_back(position);
  return bindings;
}

}  // namespace uopd
