#ifndef UOPD_ENGINE_KERNEL_LIBRARY_STRIDED_ADDRESS_H_
#define UOPD_ENGINE_KERNEL_LIBRARY_STRIDED_ADDRESS_H_

#include <optional>

#include "engine/ir/traverse.h"
#include "engine/ir/uop.h"

namespace uopd {

// An address as an offset plus a stride for each Range. Both may depend on variables.
//   (b * t + i) * 8 + 3   is   3 + [8 * t] * b + [8] * i
class StridedAddress {
 public:
  // None if `address` has another form, as it does if it divides a Range or loads.
  static std::optional<StridedAddress> Of(const UOp& address);
  // The same for a Load or a Store. None for any other node, and for one that has a gate.
  static std::optional<StridedAddress> OfAccess(const UOp& access);

  const UOp& offset() const { return offset_; }
  // A constant 0 for a Range that the address does not use, and for null.
  UOp Stride(const UOp& range) const;

 private:
  bool Add(const UOp& index, const UOp& factor, int depth);

  UOp offset_;
  UOpMap strides_;
};

// Whether two sizes are provably so for every value of the variables.
bool SizesAreEqual(const UOp& a, const UOp& b);
bool SizeIsAtLeast(const UOp& a, const UOp& b);

// The product of the ends of `ranges`.
UOp CountOf(UOpSpan ranges);

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_LIBRARY_STRIDED_ADDRESS_H_
