#include "engine/kernel/library/convolution_form.h"

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/library/strided_address.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

using Role = LibraryTensor::Role;

// The offset at which `access` has the layout of `dense`; null if it has another.
UOp OffsetFrom(const UOp& access, const UOp& dense) {
  const UOp offset = IndexSub(AddressOf(access), dense);
  return offset.reaches({Op::kRange, Op::kLoad}) ? UOp() : offset;
}

// The same for an ungated access to elements of `type`, row-major in `ranges`.
UOp DenseOffset(const UOp& access, DType type, UOpSpan ranges) {
  if (!StridedAddress::OfAccess(access) || BufferOf(access).dtype().base() != type) return {};
  return OffsetFrom(access, Flatten(ranges, MaxExtents(ranges)));
}

// An array [outer, channels, lengths...] whose channels are contiguous.
StridedArray ChannelsLast(Role role, const UOp& access, UOp offset, UOp outer, int64_t channels,
                          const Ints& lengths) {
  StridedArray array = {role, BufferOf(access), std::move(offset)};
  array.dimensions.resize(2 + lengths.size());
  array.dimensions[1] = {IndexConst(channels), IndexConst(1)};
  int64_t stride = channels;
  for (size_t i = lengths.size(); i-- > 0;) {
    array.dimensions[2 + i] = {IndexConst(lengths[i]), IndexConst(stride)};
    stride *= lengths[i];
  }
  array.dimensions[0] = {std::move(outer), IndexConst(stride)};
  return array;
}

// More of cuDNN's algorithms take equal padding on both ends, so this pads as much after the image
// as before it where that adds no window.
SlidingWindow Evened(SlidingWindow sliding) {
  const int64_t more = sliding.padding_before - sliding.padding_after;
  if (more > 0 && more < sliding.stride) sliding.padding_after += more;
  return sliding;
}

}  // namespace

std::optional<LibraryForm> ConvolutionForm(const Convolution& convolution, const Epilogue& epilogue,
                                           const UOp& store) {
  const UOp& image = convolution.image;
  const bool is_gradient = convolution.is_filter_gradient;
  if (epilogue.scale != 1 || (epilogue.added && is_gradient) || !image.is(Op::kLoad) ||
      image.dtype() != convolution.type) {
    return std::nullopt;
  }
  LibraryForm form = {{.operation = is_gradient ? LibraryCall::Operation::kFilterGradient
                                                : LibraryCall::Operation::kConvolution}};
  UOps positions;
  Ints sizes;
  Ints windows;
  Ints taps;
  for (const Convolution::Axis& axis : convolution.axes) {
    form.call.windows.push_back(Evened(axis.sliding));
    sizes.push_back(axis.size);
    positions.push_back(axis.Position());
    windows.push_back(axis.window ? MaxExtent(axis.window) : 1);
    taps.push_back(axis.tap ? MaxExtent(axis.tap) : 1);
  }
  const UOp image_offset = OffsetFrom(image, convolution.ImageAddress(positions));
  const UOp other_offset =
      DenseOffset(convolution.other, convolution.type, convolution.OtherRanges());
  const UOp output_offset = DenseOffset(store, epilogue.type, convolution.OutputRanges());
  if (!image_offset || !other_offset || !output_offset) return std::nullopt;

  // cuDNN has no convolutions along a single axis.
  if (sizes.size() == 1) {
    form.call.windows.insert(form.call.windows.begin(), SlidingWindow());
    for (Ints* lengths : {&sizes, &windows, &taps}) lengths->insert(lengths->begin(), 1);
  }
  const UOps all_filters = Concatenated(convolution.groups, convolution.filters);
  const UOp batch = CountOf(convolution.batch);
  const int64_t channels = MaxExtent(convolution.channels);
  const auto as_filter = [&](Role role, const UOp& access, const UOp& offset) {
    return ChannelsLast(role, access, offset, CountOf(all_filters), channels, taps);
  };
  const auto as_features = [&](Role role, const UOp& access, const UOp& offset) {
    return ChannelsLast(role, access, offset, batch, MaxExtent(all_filters), windows);
  };
  form.arrays = {is_gradient ? as_filter(Role::kOutput, store, output_offset)
                             : as_features(Role::kOutput, store, output_offset),
                 ChannelsLast(Role::kA, image, image_offset, batch,
                              MaxExtent(convolution.groups) * channels, sizes),
                 is_gradient ? as_features(Role::kB, convolution.other, other_offset)
                             : as_filter(Role::kB, convolution.other, other_offset)};
  if (epilogue.added) {
    const UOp offset = DenseOffset(epilogue.added, epilogue.type, all_filters);
    if (!offset) return std::nullopt;
    StridedArray& bias = form.arrays.emplace_back(as_features(Role::kBias, epilogue.added, offset));
    for (StridedArray::Dimension& dimension : bias.dimensions) {
      if (&dimension != &bias.dimensions[1]) dimension.stride = IndexConst(0);
    }
  }
  return form;
}

}  // namespace uopd
