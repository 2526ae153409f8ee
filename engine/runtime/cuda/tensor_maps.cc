#include "engine/runtime/cuda/tensor_maps.h"

#include <cstddef>
#include <optional>

#include "engine/program/status_macros.h"
#include "engine/runtime/size_formula.h"

namespace uopd {
namespace {

constexpr size_t kMostDimensions = 5;

// From cuda.h.
constexpr int kUint16 = 1;
constexpr int kNoInterleave = 0;
constexpr int kSwizzle128 = 3;
constexpr int kPromoteTo128 = 2;
constexpr int kFillWithZeros = 0;

absl::Status Encode(const CudaDriver& driver, const TensorMap& map, uint64_t buffer,
                    absl::Span<const int64_t> variables, EncodedTensorMap& encoded) {
  uint64_t sizes[kMostDimensions];
  uint64_t strides[kMostDimensions];
  uint32_t box[kMostDimensions];
  constexpr uint32_t kEveryElement[kMostDimensions] = {1, 1, 1, 1, 1};
  for (size_t i = 0; i < map.dimensions.size(); ++i) {
    const std::optional<int64_t> size = EvaluateSize(map.dimensions[i].size, variables);
    const std::optional<int64_t> stride = EvaluateSize(map.dimensions[i].stride, variables);
    if (!size || !stride) {
      return absl::InvalidArgumentError("inconsistent program: a tensor map has a malformed size");
    }
    if (*size <= 0) return absl::OkStatus();
    sizes[i] = *size;
    strides[i] = *stride;
    box[i] = map.dimensions[i].box;
  }
  // The first dimension's stride is implied.
  return UOPD_CUDA(driver, cuTensorMapEncodeTiled, &encoded, kUint16, map.dimensions.size(),
                   buffer + map.offset, sizes, strides + 1, box, kEveryElement, kNoInterleave,
                   kSwizzle128, kPromoteTo128, kFillWithZeros);
}

}  // namespace

absl::StatusOr<std::vector<EncodedTensorMap>> EncodeTensorMaps(const CudaDriver& driver,
                                                               const GpuLaunchShape& shape,
                                                               absl::Span<const uint64_t> values) {
  std::vector<EncodedTensorMap> encoded(shape.tensor_maps.size());
  if (encoded.empty()) return encoded;
  const std::vector<int64_t> variables(values.begin() + shape.buffers, values.end());
  for (size_t i = 0; i < encoded.size(); ++i) {
    const TensorMap& map = shape.tensor_maps[i];
    UOPD_RETURN_IF_ERROR(Encode(driver, map, values[map.buffer], variables, encoded[i]));
  }
  return encoded;
}

}  // namespace uopd
