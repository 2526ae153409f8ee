#ifndef UOPD_ENGINE_KERNEL_AXIS_H_
#define UOPD_ENGINE_KERNEL_AXIS_H_

#include <cstdint>
#include <utility>

#include "engine/ir/uop.h"

namespace uopd {

// A substitution: values for some of a kernel's ranges, or for other nodes. Emitters build one up
// as they open loops, and apply it to the kernel's expressions in the innermost.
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
  // An Axis is substituted in two stages. Its ranges first become quotients and remainders of one
  // counter, so that an address which is dense along it simplifies to that counter. Only then does
  // the counter get its value.
  UOps counters_;
  UOps positions_;
};

// A scalar that stands for a reduction's result in a nest's stores, until Vectorizer::Set gives it
// a value. It varies with `lane`, if that is given.
UOp Placeholder(DType type, const UOp& lane = {});

// Several ranges flattened into one loop, in row-major order. Only the first may be symbolic.
class Axis {
 public:
  Axis() = default;
  explicit Axis(UOps ranges) : ranges_(std::move(ranges)) {}

  const UOps& ranges() const { return ranges_; }
  bool empty() const { return ranges_.empty(); }
  UOp size() const;
  int64_t max_size() const;
  bool IsMultipleOf(int64_t factor) const;

  // Adds to `bindings` the value that each range has at this `position` of the flattened loop.
  LoopBindings At(const UOp& position, LoopBindings bindings = {}) const;

 private:
  UOps ranges_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_AXIS_H_
