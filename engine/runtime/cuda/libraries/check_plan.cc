#include "engine/runtime/cuda/libraries/check_plan.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/cuda/libraries/expected_results.h"

namespace uopd {
namespace {

using Role = LibraryTensor::Role;

// Where TF32 is not allowed, A's float32 elements grow by 2^-12 of themselves, which TF32 drops. A
// library may use it unasked, as cuBLASLt can with NVIDIA_TF32_OVERRIDE=1 in the environment.
constexpr int kFineBit = 12;

int ExponentBias(const LibraryType& type) {
  return (1 << (8 * type.bytes - type.fraction_bits - 2)) - 1;
}

// `value` is 1 or 2, of either sign.
uint64_t Encode(int value, const LibraryType& type) {
  const uint64_t exponent = ExponentBias(type) + std::abs(value) - 1;
  return (uint64_t{value < 0} << (8 * type.bytes - 1)) | (exponent << type.fraction_bits);
}

// For any type but float8_e4m3, which is never an output.
double Decode(uint64_t bits, const LibraryType& type) {
  const int bias = ExponentBias(type);
  const uint64_t one = uint64_t{1} << type.fraction_bits;
  const int exponent = static_cast<int>(bits >> type.fraction_bits) & (2 * bias + 1);
  if (exponent == 2 * bias + 1) return bits % one != 0 ? NAN : HUGE_VAL;
  const double size = std::ldexp(static_cast<double>(bits % one + (exponent > 0 ? one : 0)),
                                 std::max(exponent, 1) - bias - type.fraction_bits);
  return bits >> (8 * type.bytes - 1) != 0 ? -size : size;
}

int64_t BytesOf(const SizedTensor& tensor) { return tensor.EndOffset() * tensor.type->bytes; }

class PlanChecker {
 public:
  PlanChecker(const CudaContext& context, const SizedCall& call, LibraryPlan& plan)
      : context_(context),
        driver_(context.driver()),
        call_(call),
        plan_(plan),
        has_fine_bit_(call.tensors[Role::kA].type->bytes == 4 && !call.call->tf32) {}

  // The memory does not come from the pool, which would keep it from the rest of the process.
  absl::Status Run() {
    constexpr int64_t kUnit = LibraryPlan::kWorkspaceAlignment;
    int64_t bytes = plan_.workspace_bytes();
    for (const LibraryTensor& each : call_.call->tensors) {
      const SizedTensor& tensor = call_.tensors[each.role];
      addresses_[each.role] = (bytes + kUnit - 1) / kUnit * kUnit + tensor.alignment;
      bytes = static_cast<int64_t>(addresses_[each.role]) + BytesOf(tensor);
    }
    UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver_, cuMemAlloc, &workspace_, bytes));
    for (uint64_t& address : addresses_.values) address += workspace_;
    absl::Status verdict = RunAndCompare();
    if (verdict.ok()) verdict = Capture();
    UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver_, cuStreamSynchronize, context_.stream()));
    UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver_, cuMemFree, workspace_));
    return verdict;
  }

 private:
  absl::Status RunAndCompare() {
    for (const LibraryTensor& tensor : call_.call->tensors) UOPD_RETURN_IF_ERROR(Fill(tensor.role));
    UOPD_RETURN_IF_ERROR(plan_.Enqueue(addresses_, workspace_, context_.stream()));
    const std::vector<ExpectedResult> samples = SampleResults(call_);
    UOPD_RETURN_IF_ERROR(Compare(samples));

    // Some of cuDNN's kernels clamp their results, which turns NaN into a number.
    const auto sample = std::ranges::find(samples, true, &ExpectedResult::depends_on_a);
    if (sample == samples.end()) return absl::OkStatus();
    UOPD_RETURN_IF_ERROR(FillWithNans(Role::kA));
    UOPD_RETURN_IF_ERROR(plan_.Enqueue(addresses_, workspace_, context_.stream()));
    UOPD_ASSIGN_OR_RETURN(const double actual, Read(*sample));
    if (std::isnan(actual)) return absl::OkStatus();
    return absl::InternalError("it failed its check on this device: it loses NaNs");
  }

  absl::Status FillWithNans(Role role) const {
    return UOPD_CUDA(driver_, cuMemsetD8Async, addresses_[role], 0xff, BytesOf(call_.tensors[role]),
                     context_.stream());
  }

  // An output starts as NaNs. An input gets one period, which is then doubled on the device.
  absl::Status Fill(Role role) const {
    const LibraryType& type = *call_.tensors[role].type;
    const uint64_t address = addresses_[role];
    const int64_t bytes = BytesOf(call_.tensors[role]);
    if (role == Role::kOutput || role == Role::kLogTotals) return FillWithNans(role);
    std::string period(std::min(bytes, kMadeUpPeriod * type.bytes), '\0');
    const uint64_t fraction =
        role == Role::kA && has_fine_bit_ ? uint64_t{1} << (type.fraction_bits - kFineBit) : 0;
    for (int64_t i = 0; i * type.bytes < std::ssize(period); ++i) {
      const uint64_t bits = Encode(MadeUpElement(role, i), type) | fraction;
      std::memcpy(&period[i * type.bytes], &bits, type.bytes);
    }
    UOPD_RETURN_IF_ERROR(context_.Upload(address, period));
    for (int64_t done = std::ssize(period); done < bytes; done *= 2) {
      UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver_, cuMemcpyDtoDAsync, address + done, address,
                                     std::min(done, bytes - done), context_.stream()));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<double> Read(const ExpectedResult& at) const {
    const LibraryType& type = *call_.tensors[at.role].type;
    uint64_t bits = 0;
    UOPD_RETURN_IF_ERROR(
        context_.Download(addresses_[at.role] + at.offset * type.bytes,
                          {reinterpret_cast<char*>(&bits), static_cast<size_t>(type.bytes)}));
    return Decode(bits, type);
  }

  absl::Status Compare(const std::vector<ExpectedResult>& samples) const {
    int shows_fine_bit = 0;
    int lacks_fine_bit = 0;
    for (const ExpectedResult& expected : samples) {
      const LibraryType& type = *call_.tensors[expected.role].type;
      const double fine_part = has_fine_bit_ ? std::ldexp(expected.products, -kFineBit) : 0;
      const double right = expected.value + fine_part;
      if (std::abs(right) >= std::ldexp(1, ExponentBias(type))) continue;  // It may overflow.
      UOPD_ASSIGN_OR_RETURN(const double actual, Read(expected));
      const double rounding = std::ldexp(std::abs(right), 1 - type.fraction_bits) + Decode(1, type);
      if (std::isnan(actual) ||
          std::abs(actual - right) > expected.tolerance + std::abs(fine_part) + rounding) {
        return absl::InternalError(absl::StrCat("it failed its check on this device: element ",
                                                expected.offset, " is ", actual, " instead of ",
                                                right));
      }
      // A long float32 sum loses part of the fine bits, but only TF32 loses them all in each sum.
      if (const double near = std::abs(fine_part) / 16; near > rounding) {
        ++(std::abs(actual - expected.value) < near ? lacks_fine_bit : shows_fine_bit);
      }
    }
    if (lacks_fine_bit == 0 || shows_fine_bit > 0) return absl::OkStatus();
    return absl::InternalError(
        "it failed its check on this device: it rounds float32 to TF32; unset "
        "NVIDIA_TF32_OVERRIDE");
  }

  absl::Status Capture() {
    void* const stream = context_.stream();
    UOPD_RETURN_IF_ERROR(
        UOPD_CUDA(driver_, cuStreamBeginCapture, stream, CudaDriver::kCaptureThreadLocal));
    absl::Status status = plan_.Enqueue(addresses_, workspace_, stream);
    void* graph = nullptr;
    status.Update(UOPD_CUDA(driver_, cuStreamEndCapture, stream, &graph));
    if (graph != nullptr) status.Update(UOPD_CUDA(driver_, cuGraphDestroy, graph));
    if (status.ok()) return status;
    return absl::InternalError(
        absl::StrCat("it cannot be captured in a graph: ", status.message()));
  }

  const CudaContext& context_;
  const CudaDriver& driver_;
  const SizedCall& call_;
  LibraryPlan& plan_;
  const bool has_fine_bit_;
  uint64_t workspace_ = 0;  // The start of all the memory.
  TensorAddresses addresses_;
};

}  // namespace

absl::Status CheckPlan(const CudaContext& context, const SizedCall& call, LibraryPlan& plan) {
  return PlanChecker(context, call, plan).Run();
}

}  // namespace uopd
