#ifndef UOPD_ENGINE_KERNEL_AXIS_H_
#define UOPD_ENGINE_KERNEL_AXIS_H_

#include <cstdint>
#include <utility>

#include "engine/ir/uop.h"

namespace uopd {

// Values for some of a kernel's ranges.
class LoopBindings {
 public:
  LoopBindings With(const UOp& node, const UOp& value) const;

  // The expressions with those values in place, simplified. Null stays null.
  UOps operator()(UOpSpan expressions) const;
  UOp operator()(const UOp& expression) const { return (*this)(UOpSpan(&expression, 1))[0]; }

 private:
  friend class Axis;

  UOps nodes_;
  UOps values_;
  // An axis's ranges first become parts of one counter, and only then does that get its value. In
  // between, the parts of an address that is dense along the axis are sure to rejoin.
  UOps counters_;
  UOps positions_;
};

// A scalar that stands for a reduction's result, until it is known where that is.
// It depends on `lane`, if given, as that result does.
UOp Placeholder(DType type, const UOp& lane = {});

// Ranges that are counted through as one, the last fastest. Only the first may be symbolic.
class Axis {
 public:
  Axis() = default;
  explicit Axis(UOps ranges) : ranges_(std::move(ranges)) {}

  const UOps& ranges() const { return ranges_; }
  bool empty() const { return ranges_.empty(); }
  UOp size() const;
  int64_t max_size() const;
  bool IsMultipleOf(int64_t factor) const;

  // `bindings`, and the ranges at `position`.
  LoopBindings At(const UOp& position, LoopBindings bindings = {}) const;

 private:
  UOps ranges_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_AXIS_H_
