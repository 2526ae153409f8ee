#include "engine/runtime/cuda/libraries/sized_call.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "engine/runtime/cuda/libraries/cublas_lt_api.h"
#include "engine/runtime/cuda/libraries/cudnn_api.h"
#include "engine/runtime/size_formula.h"

namespace uopd {
namespace {

constexpr LibraryType kTypes[] = {
    {"float64", 8, 52, cublas_lt::kFloat64, cudnn::kFloat64},
    {"float32", 4, 23, cublas_lt::kFloat32, cudnn::kFloat32},
    {"float16", 2, 10, cublas_lt::kFloat16, cudnn::kFloat16},
    {"bfloat16", 2, 7, cublas_lt::kBFloat16, cudnn::kBFloat16},
    {"float8_e4m3", 1, 3, cublas_lt::kFloat8E4M3},
    {"float8_e5m2", 1, 2, cublas_lt::kFloat8E5M2},
};

// No algorithm needs more. Telling apart higher alignments would make the choice of algorithm, and
// so the result's bits, depend on where an allocator puts a buffer.
constexpr uint64_t kMostAlignment = 16;

}  // namespace

int64_t SizedTensor::OffsetOf(absl::Span<const int64_t> indices) const {
  return std::inner_product(indices.begin(), indices.end(), strides.begin(), int64_t{0});
}

int64_t SizedTensor::EndOffset() const {
  Indices last = sizes;
  for (int64_t& index : last) --index;
  return OffsetOf(last) + 1;
}

absl::StatusOr<SizedCall> SizedCall::Of(const LibraryCall& call, absl::Span<const uint64_t> buffers,
                                        absl::Span<const int64_t> variables) {
  SizedCall sized = {.call = &call};
  bool has_values = true;
  const auto evaluate = [&](const SizeFormula& formula) {
    const std::optional<int64_t> value = EvaluateSize(formula, variables);
    has_values &= value.has_value();
    return value.value_or(0);
  };
  for (const LibraryTensor& tensor : call.tensors) {
    SizedTensor& result = sized.tensors[tensor.role];
    result.type = std::ranges::find(kTypes, tensor.dtype, &LibraryType::name);
    if (result.type == std::end(kTypes)) {
      return absl::InvalidArgumentError(absl::StrCat("it has no type ", tensor.dtype));
    }
    for (const LibraryTensor::Dimension& dimension : tensor.dimensions) {
      result.sizes.push_back(evaluate(dimension.size));
      result.strides.push_back(evaluate(dimension.stride));
    }
    const uint64_t address = buffers[tensor.buffer] +
                             static_cast<uint64_t>(evaluate(tensor.offset)) * result.type->bytes;
    sized.addresses[tensor.role] = address;
    result.alignment = static_cast<int>(std::gcd(address, kMostAlignment));
  }
  if (!has_values) return absl::InvalidArgumentError("a size has no value");
  return sized;
}

bool SizedCall::IsEmpty() const {
  return std::ranges::any_of(tensors.values, [](const SizedTensor& tensor) {
    return std::ranges::any_of(tensor.sizes, [](int64_t size) { return size < 1; });
  });
}

std::vector<int64_t> SizedCall::PlanKey() const {
  std::vector<int64_t> key;
  for (const SizedTensor& tensor : tensors.values) {
    key.insert(key.end(), tensor.sizes.begin(), tensor.sizes.end());
    key.insert(key.end(), tensor.strides.begin(), tensor.strides.end());
    key.push_back(tensor.alignment);
  }
  return key;
}

}  // namespace uopd
