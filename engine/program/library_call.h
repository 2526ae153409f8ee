#ifndef UOPD_ENGINE_PROGRAM_LIBRARY_CALL_H_
#define UOPD_ENGINE_PROGRAM_LIBRARY_CALL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/program/size_formula.h"

// A kernel's work as one call to a vendor's library. Serialized programs hold the enums' numbers.

namespace uopd {

// A strided array in one of a kernel's buffers. Its formulas are over the kernel's own variables.
struct LibraryTensor {
  enum class Role : uint8_t {
    kOutput,
    kA,
    kB,
    kAddend,
    kBias,
    kScaleA,
    kScaleB,
    kValues,
    kLogTotals,
  };

  // In elements.
  struct Dimension {
    SizeFormula size;
    SizeFormula stride;

    friend bool operator==(const Dimension&, const Dimension&) = default;
  };

  Role role = Role::kOutput;
  int32_t buffer = 0;  // Among the kernel's own buffers.
  std::string dtype;   // As in Parameter.
  SizeFormula offset;  // In elements.
  std::vector<Dimension> dimensions;

  friend bool operator==(const LibraryTensor&, const LibraryTensor&) = default;
};

// How a convolution's window moves along one axis of an image:
//   position = stride * window + dilation * tap - padding_before
struct SlidingWindow {
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding_before = 0;
  int64_t padding_after = 0;

  friend bool operator==(const SlidingWindow&, const SlidingWindow&) = default;
};

// Sums are float32, or float64 for float64 factors, and are rounded once to the output's type.
struct LibraryCall {
  enum class Operation : uint8_t {
    // output[batch, m, n] = scale * sum(k, a[batch, m, k] * b[batch, k, n]) + addend + bias
    // The scales of `a` and `b`, if given, multiply the sum too. Those, the addend and the bias
    // have the output's dimensions, with strides of 0 where they are broadcast.
    kProduct,
    // output[n, k, windows...] =
    //     sum(c, taps..., a[n, group of k and c, positions...] * b[k, c, taps...])
    // `a` has as many groups as its channels are a multiple of `b`'s.
    kConvolution,
    // The gradient of that convolution's `b`, given its `a`, and its output's gradient as `b`.
    kFilterGradient,
    // scores[batch, head, query, key] = scale * sum(d, a[.., query, d] * b[.., key, d])
    // output[batch, head, query, e] = sum(key, softmax(scores) * values[.., key, e])
    // Consecutive heads of `a` may share one of `b` and of the values. The log totals, if given,
    // are written too: log(sum(key, exp(scores))), with a last dimension of 1.
    kAttention,
  };

  Operation operation = Operation::kProduct;
  std::vector<LibraryTensor> tensors;  // At most one in each role.
  double scale = 1;
  std::vector<SlidingWindow> windows;  // Of a convolution, for each axis after the channels.
  // For attention: a query sees only the keys up to its own position plus this.
  std::optional<int64_t> causal_offset;
  bool tf32 = false;  // Whether float32 factors may be rounded to TF32.
  // Which of the library's suitable algorithms to use, counting from the one that it likes best.
  // If it has fewer, the last.
  int32_t algorithm = 0;

  // Null if there is none.
  const LibraryTensor* Find(LibraryTensor::Role role) const {
    for (const LibraryTensor& tensor : tensors) {
      if (tensor.role == role) return &tensor;
    }
    return nullptr;
  }

  friend bool operator==(const LibraryCall&, const LibraryCall&) = default;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_LIBRARY_CALL_H_
