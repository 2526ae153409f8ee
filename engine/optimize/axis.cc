#include "engine/optimize/axis.h"

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {

Bindings Bindings::With(const UOp& node, const UOp& value) const {
  Bindings more = *this;
  more.nodes_.push_back(node);
  more.values_.push_back(value);
  return more;
}

UOp Axis::size() const {
  if (empty()) return IndexConst(1);
  return IndexMul(RangeEnd(ranges_[0]), MaxExtent(UOpSpan(ranges_).subspan(1)));
}

int64_t Axis::max_size() const { return MaxExtent(ranges_); }

bool Axis::IsMultipleOf(int64_t factor) const { return ConstInt(IndexMod(size(), factor)) == 0; }

Bindings Axis::At(const UOp& position, Bindings bindings) const {
  const UOps indices = Unflatten(position, MaxExtents(ranges_));
  for (size_t i = 0; i < indices.size(); ++i) bindings = bindings.With(ranges_[i], indices[i]);
  return bindings;
}

}  // namespace uopd
