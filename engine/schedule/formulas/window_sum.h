#ifndef UOPD_ENGINE_SCHEDULE_FORMULAS_WINDOW_SUM_H_
#define UOPD_ENGINE_SCHEDULE_FORMULAS_WINDOW_SUM_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/schedule/graph/movement.h"
#include "engine/symbolic/ranges.h"

namespace uopd {

// A sum that adds overlapping windows back into an image, as in the gradient of a convolution or a
// pooling. It is written as pads and reshapes under a ReduceAxis, nearly all of whose terms are
// padding. This form visits only the windows that cover each element.
class WindowSum {
 public:
  static std::optional<WindowSum> Match(const UOp& reduce, IndexMaps& maps);

  const UOp& windows() const { return windows_; }

  // The step between windows along an axis of the sum. Elements this far apart have the same taps.
  int64_t Stride(size_t axis) const { return axes_[axis].stride; }

  // The terms of the element at `indices`, as a position in `windows` over new `reduced` ranges.
  Position Terms(UOpSpan indices, RangeFactory& ranges, UOps& reduced) const;

 private:
  struct Tap {
    int64_t axis;
    int64_t step;
  };
  // An index of the sum is offset + stride * (index `pivot` of the windows) + the taps' steps times
  // their indices.
  struct Axis {
    int64_t offset = 0;
    int64_t pivot = -1;
    int64_t stride = 1;
    std::vector<Tap> taps;
  };

  static std::optional<WindowSum> Solve(const UOp& reduce, UOpSpan chain, IndexMaps& maps);

  UOp windows_;
  std::vector<Axis> axes_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_FORMULAS_WINDOW_SUM_H_
