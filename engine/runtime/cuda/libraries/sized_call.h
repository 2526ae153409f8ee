#ifndef UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_SIZED_CALL_H_
#define UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_SIZED_CALL_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "engine/program/library_call.h"

namespace uopd {

// A type of float that a library takes, with its numbers there.
struct LibraryType {
  absl::string_view name;
  int bytes = 0;
  int fraction_bits = 0;
  int32_t in_cublas_lt = 0;
  std::optional<int32_t> in_cudnn;
};

// A LibraryTensor for one launch.
struct SizedTensor {
  using Indices = absl::InlinedVector<int64_t, 5>;

  // In elements from the first.
  int64_t OffsetOf(absl::Span<const int64_t> indices) const;
  int64_t EndOffset() const;

  const LibraryType* type = nullptr;  // Null for a role that the call does not have.
  Indices sizes;
  Indices strides;
  int alignment = 0;  // Of its address, in bytes; at most 16.
};

// A value for each role of a tensor.
template <typename T>
struct ByRole {
  T& operator[](LibraryTensor::Role role) { return values[static_cast<size_t>(role)]; }
  const T& operator[](LibraryTensor::Role role) const { return values[static_cast<size_t>(role)]; }

  std::array<T, static_cast<size_t>(LibraryTensor::Role::kLogTotals) + 1> values = {};
};

using TensorAddresses = ByRole<uint64_t>;

// A LibraryCall for one launch.
struct SizedCall {
  // `buffers` and `variables` are the kernel's. `call` is valid, and outlives the result.
  // INVALID_ARGUMENT for a type that no library has, or a formula that has no value.
  static absl::StatusOr<SizedCall> Of(const LibraryCall& call, absl::Span<const uint64_t> buffers,
                                      absl::Span<const int64_t> variables);

  bool Has(LibraryTensor::Role role) const { return tensors[role].type != nullptr; }
  bool IsEmpty() const;
  // All that a plan depends on besides `call`.
  std::vector<int64_t> PlanKey() const;

  const LibraryCall* call = nullptr;
  ByRole<SizedTensor> tensors;
  TensorAddresses addresses;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_SIZED_CALL_H_
