#ifndef UOPD_ENGINE_KERNEL_LIBRARY_CONVOLUTION_H_
#define UOPD_ENGINE_KERNEL_LIBRARY_CONVOLUTION_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/ir/uop.h"
#include "engine/kernel/library/large_contraction.h"
#include "engine/program/library_call.h"

namespace uopd {

// A contraction in which one factor, the image, is read through overlapping or padded windows. It
// relates three tensors, in any layouts:
//
//   image[batch, positions..., groups, channels]
//   filter[groups, filters, taps..., channels]
//   features[batch, windows..., groups, filters]
//
// A convolution computes the features, and a filter gradient the filter. An input's gradient is a
// convolution too, with the filter flipped and transposed.
struct Convolution {
  // position = sliding.stride * window + sliding.dilation * tap - sliding.padding_before
  struct Axis {
    UOp window;  // A Range, or null if there is one window; likewise `tap`.
    UOp tap;
    SlidingWindow sliding;
    int64_t size = 0;           // Of the part of the image that is read.
    int64_t memory_stride = 0;  // Between positions.

    UOp Position() const;
  };

  // `output` is the address of the contraction's result, or null if it has no layout yet. None for
  // a plain product, and for windows that a library has no words for.
  static std::optional<Convolution> Find(const LargeContraction& contraction, const UOp& output);

  // The ranges of the filter and of the features, in the channels-last order above.
  UOps FilterRanges() const;
  UOps FeatureRanges() const;
  UOps OutputRanges() const { return is_filter_gradient ? FilterRanges() : FeatureRanges(); }
  UOps OtherRanges() const { return is_filter_gradient ? FeatureRanges() : FilterRanges(); }

  // The address of an element in a channels-last image that has only what is read.
  UOp ImageAddress(UOpSpan positions) const;

  bool is_filter_gradient = false;
  DType type;   // Of both factors, in the library.
  UOp image;    // The factor. It is `element` where `inside` holds, and zero elsewhere.
  UOp element;  // Casts of one Load, with no gate.
  UOp inside;   // Null if there is no padding.
  UOp other;    // The other factor.
  UOps batch;   // Each list has its outermost range first. Only batch[0] may be symbolic.
  UOps groups;
  UOps channels;  // Of one group.
  UOps filters;
  std::vector<Axis> axes;  // One to three.
};

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_LIBRARY_CONVOLUTION_H_
