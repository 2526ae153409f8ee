#include "engine/kernel/library/strided_address.h"

#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {

std::optional<StridedAddress> StridedAddress::Of(const UOp& address) {
  constexpr int kMostNestedProducts = 8;
  StridedAddress result;
  result.offset_ = IndexConst(0);
  if (address.reaches(Op::kLoad) || !result.Add(address, IndexConst(1), kMostNestedProducts)) {
    return std::nullopt;
  }
  return result;
}

std::optional<StridedAddress> StridedAddress::OfAccess(const UOp& access) {
  if (!access.is({Op::kLoad, Op::kStore}) || IndexGate(AccessIndex(access))) return std::nullopt;
  return Of(AddressOf(access));
}

UOp StridedAddress::Stride(const UOp& range) const {
  const auto found = range ? strides_.find(range) : strides_.end();
  return found != strides_.end() ? found->second : IndexConst(0);
}

bool StridedAddress::Add(const UOp& index, const UOp& factor, int depth) {
  const Linear sum(index);
  offset_ = IndexAdd(offset_, IndexMul(factor, sum.constant()));
  for (const auto& [atom, scale] : sum.terms()) {
    const UOp scaled = IndexMul(factor, scale);
    if (atom.is(Op::kRange)) {
      UOp stride = IndexAdd(Stride(atom), scaled);
      strides_[atom] = std::move(stride);
    } else if (!atom.reaches(Op::kRange)) {
      offset_ = IndexAdd(offset_, IndexMul(scaled, atom));
    } else {
      if (!atom.is(Op::kMul) || depth == 0) return false;
      const int moving = atom.source(0).reaches(Op::kRange) ? 0 : 1;
      const UOp& fixed = atom.source(1 - moving);
      if (fixed.reaches(Op::kRange) ||
          !Add(atom.source(moving), IndexMul(scaled, fixed), depth - 1)) {
        return false;
      }
    }
  }
  return true;
}

bool SizesAreEqual(const UOp& a, const UOp& b) {
  const Bounds difference = Subtract(a, b).bounds;
  return difference.min == 0 && difference.max == 0;
}

bool SizeIsAtLeast(const UOp& a, const UOp& b) { return Subtract(a, b).bounds.min >= 0; }

UOp CountOf(UOpSpan ranges) {
  UOp count = IndexConst(1);
  for (const UOp& range : ranges) count = IndexMul(count, RangeEnd(range));
  return count;
}

}  // namespace uopd
