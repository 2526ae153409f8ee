#include "engine/runtime/cuda/libraries/expected_results.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <random>

namespace uopd {
namespace {

using Role = LibraryTensor::Role;
using Indices = SizedTensor::Indices;

// Steps to the next element, leaving dimension `fixed` as it is. False after the last.
bool Advance(Indices& indices, const Indices& sizes, size_t fixed) {
  for (size_t axis = sizes.size(); axis-- > 0;) {
    if (axis == fixed) continue;
    if (++indices[axis] < sizes[axis]) return true;
    indices[axis] = 0;
  }
  return false;
}

class Sampler {
 public:
  explicit Sampler(const SizedCall& call) : call_(call) {}

  std::vector<ExpectedResult> Run() && {
    constexpr size_t kFewest = 3;
    constexpr size_t kMost = 64;
    constexpr int64_t kEnoughTerms = 1 << 20;
    std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): every check is the same.
    for (size_t i = 0; i < kMost && (i < kFewest || terms_ < kEnoughTerms); ++i) {
      // The first two are the corners. In the rest, half of the indices are at an edge.
      Indices at;
      for (const int64_t size : call_.tensors[Role::kOutput].sizes) {
        const size_t kind = i < 2 ? i : random() % 4;
        at.push_back(kind < 2 ? static_cast<int64_t>(kind) * (size - 1)
                              : static_cast<int64_t>(random()) % size);
      }
      switch (call_.call->operation) {
        case LibraryCall::Operation::kProduct:
          Product(at);
          break;
        case LibraryCall::Operation::kConvolution:
        case LibraryCall::Operation::kFilterGradient:
          Convolution(at);
          break;
        case LibraryCall::Operation::kAttention:
          Attention(at);
          break;
      }
    }
    return std::move(results_);
  }

 private:
  double At(Role role, absl::Span<const int64_t> indices, double otherwise = 0) const {
    return call_.Has(role) ? MadeUpElement(role, call_.tensors[role].OffsetOf(indices)) : otherwise;
  }

  void Expect(Role role, const Indices& at, double value, double tolerance) {
    results_.push_back({.role = role,
                        .offset = call_.tensors[role].OffsetOf(at),
                        .value = value,
                        .tolerance = tolerance});
  }

  // A wrong layout changes a sum by about the root of its count of terms. The tolerance is a small
  // part of that, for the tensor cores that add fp8 products in fewer bits than float32's.
  void ExpectSum(const Indices& at, double sum, int64_t terms) {
    const double scale = call_.call->scale * At(Role::kScaleA, at, 1) * At(Role::kScaleB, at, 1);
    const double added = At(Role::kBias, at) + At(Role::kAddend, at);
    Expect(Role::kOutput, at, sum * scale + added, 0.01 * std::abs(scale) * std::sqrt(terms));
    results_.back().products = sum * scale;
    terms_ += terms;
  }

  void Product(const Indices& at) {
    const int64_t terms = call_.tensors[Role::kA].sizes[2];
    double sum = 0;
    for (int64_t k = 0; k < terms; ++k) {
      sum += At(Role::kA, {at[0], at[1], k}) * At(Role::kB, {at[0], k, at[2]});
    }
    ExpectSum(at, sum, terms);
  }

  // Both kinds sum over the elements of `b` that belong to one filter.
  void Convolution(const Indices& at) {
    const bool is_gradient = call_.call->operation == LibraryCall::Operation::kFilterGradient;
    const Indices& image_sizes = call_.tensors[Role::kA].sizes;
    const Indices& filter_sizes = call_.tensors[is_gradient ? Role::kOutput : Role::kB].sizes;
    Indices summed(at.size());
    const Indices& filter = is_gradient ? at : summed;
    const Indices& features = is_gradient ? summed : at;
    const size_t fixed = is_gradient ? 1 : 0;
    summed[fixed] = at[1 - fixed];
    const int64_t group = filter[0] * (image_sizes[1] / filter_sizes[1]) / filter_sizes[0];
    Indices image(at.size());
    double sum = 0;
    int64_t terms = 0;
    bool reads_image = false;
    do {
      image[0] = features[0];
      image[1] = group * filter_sizes[1] + filter[1];
      bool is_inside = true;
      for (size_t axis = 2; axis < at.size(); ++axis) {
        const SlidingWindow& window = call_.call->windows[axis - 2];
        image[axis] =
            window.stride * features[axis] + window.dilation * filter[axis] - window.padding_before;
        is_inside &= image[axis] >= 0 && image[axis] < image_sizes[axis];
      }
      if (is_inside) sum += At(Role::kA, image) * At(Role::kB, summed);
      reads_image |= is_inside;
      ++terms;
    } while (Advance(summed, call_.tensors[Role::kB].sizes, fixed));
    ExpectSum(at, sum, terms);
    results_.back().depends_on_a = reads_image;
  }

  void Attention(Indices at) {
    const Indices& key_sizes = call_.tensors[Role::kB].sizes;
    const int64_t head = at[1] * key_sizes[1] / call_.tensors[Role::kA].sizes[1];
    const int64_t keys =
        std::min(key_sizes[2], at[2] + call_.call->causal_offset.value_or(key_sizes[2]) + 1);
    double maximum = -HUGE_VAL;
    double total = 0;
    double mixed = 0;
    for (int64_t key = 0; key < keys; ++key) {
      double score = 0;
      for (int64_t d = 0; d < key_sizes[3]; ++d) {
        score += At(Role::kA, {at[0], at[1], at[2], d}) * At(Role::kB, {at[0], head, key, d});
      }
      score *= call_.call->scale;
      const double kept = std::exp(std::min(maximum - score, 0.0));
      maximum = std::max(maximum, score);
      const double weight = std::exp(score - maximum);
      total = total * kept + weight;
      mixed = mixed * kept + weight * At(Role::kValues, {at[0], head, key, at[3]});
    }
    terms_ += keys * key_sizes[3];
    // The weights are rounded to 16 bits.
    constexpr double kTolerance = 0.02;
    Expect(Role::kOutput, at, mixed / total, kTolerance);
    at[3] = 0;
    if (call_.Has(Role::kLogTotals))
      Expect(Role::kLogTotals, at, maximum + std::log(total), kTolerance);
  }

  const SizedCall& call_;
  int64_t terms_ = 0;
  std::vector<ExpectedResult> results_;
};

}  // namespace

int MadeUpElement(Role role, int64_t offset) {
  constexpr int kValues[] = {-2, -1, 1, 2};
  constexpr uint64_t kOddNumber = 0x9e3779b97f4a7c15;
  uint64_t hash =
      (offset % kMadeUpPeriod + kMadeUpPeriod * static_cast<uint64_t>(role)) * kOddNumber;
  hash = (hash ^ (hash >> 29)) * kOddNumber;
  return kValues[hash >> 62];
}

std::vector<ExpectedResult> SampleResults(const SizedCall& call) { return Sampler(call).Run(); }

}  // namespace uopd
