#include "engine/backends/cuda/libraries/emitter.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/backends/cuda/recomputed_sums.h"
#include "engine/backends/gpu/target.h"
#include "engine/ir/accessors.h"
#include "engine/kernel/buffer_alignment.h"
#include "engine/kernel/library/attention_form.h"
#include "engine/kernel/library/library_form.h"
#include "engine/kernel/size_formula.h"

namespace uopd {
namespace {

constexpr absl::string_view kAlgorithm = "algorithm";
constexpr int64_t kMostAlgorithms = 8;

// None if a size has no formula.
std::optional<LibraryTensor> TensorOf(const StridedArray& array) {
  bool has_formulas = true;
  const auto formula = [&](const UOp& size) {
    std::optional<SizeFormula> found = FormulaOf(size);
    has_formulas &= found.has_value();
    return std::move(found).value_or(SizeFormula());
  };
  LibraryTensor tensor = {.role = array.role,
                          .buffer = ParamSlot(array.buffer),
                          .dtype = std::string(ScalarTypeName(array.buffer.dtype().scalar())),
                          .offset = formula(array.offset)};
  for (const auto& [size, stride] : array.dimensions) {
    tensor.dimensions.push_back({formula(size), formula(stride)});
  }
  return has_formulas ? std::optional(std::move(tensor)) : std::nullopt;
}

// cuBLASLt multiplies fp8 matrices only if each of their lines is a multiple of 16 bytes, and so is
// each line of the output.
bool HasWholeFp8Lines(const LibraryForm& form) {
  return std::ranges::all_of(form.arrays, [](const StridedArray& array) {
    if (array.role != LibraryTensor::Role::kB) return true;
    return ConstInt(array.dimensions[1].size).value_or(0) % 16 == 0 &&
           ConstInt(array.dimensions[2].size).value_or(0) % 16 == 0;
  });
}

std::optional<LibraryCall> CallOf(const AnalyzedKernel& kernel, const CompileOptions& options) {
  // A hint in the graph for any other step asks for generated code.
  const auto is_ours = [](const Hint& hint) { return hint.step == kAlgorithm; };
  if (!std::ranges::all_of(kernel.nests[0].hints, is_ours)) return std::nullopt;
  const auto& target = options.target.As<GpuTarget>();
  std::optional<LibraryForm> form;
  if (kernel.Is<family::Contraction>() && !MayBeRecomputed(kernel, options.target)) {
    form = FindLibraryForm(kernel.nests[0]);
  }
  // cuDNN's attention needs Ampere or later.
  if (kernel.Is<family::Attention>() && target.compute_capability >= 80)
    form = AttentionForm(kernel);
  if (!form) return std::nullopt;
  LibraryCall call = form->call;
  for (const StridedArray& array : form->arrays) {
    const DType type = array.buffer.dtype().base();
    // A library's choice of algorithm, and so the result's bits, would depend on the address.
    if (!IsAligned(array.buffer)) return std::nullopt;
    if (type == dtypes::kBFloat16 && !target.has_bfloat16) return std::nullopt;
    if (type.bytes() == 1 && (!target.has_fp8 || !HasWholeFp8Lines(*form))) return std::nullopt;
    if (array.role == LibraryTensor::Role::kA) call.tf32 = options.tf32 && type == dtypes::kFloat32;
    std::optional<LibraryTensor> tensor = TensorOf(array);
    if (!tensor) return std::nullopt;
    call.tensors.push_back(*std::move(tensor));
  }
  return call;
}

template <bool kProducts>
bool Accepts(const AnalyzedKernel& kernel, const CompileOptions& options) {
  const std::optional<LibraryCall> call = CallOf(kernel, options);
  return call && (call->operation == LibraryCall::Operation::kProduct) == kProducts;
}

LibraryCall Call(const AnalyzedKernel& kernel, const CompileOptions& options, Steps& steps) {
  LibraryCall call = CallOf(kernel, options).value();
  call.algorithm = static_cast<int32_t>(steps.Choose(kAlgorithm, 1, kMostAlgorithms) - 1);
  return call;
}

// A library's ranking is only an estimate, so a slower second algorithm says little of the third.
std::vector<Hints> AnyAlgorithm(const Hint& now, const Hints& /*chosen*/) {
  std::vector<Hints> changes;
  for (int64_t amount = 1; amount <= kMostAlgorithms; ++amount)
    changes.push_back({{now.step, amount}});
  return changes;
}

constexpr Step kSteps[] = {{kAlgorithm, AnyAlgorithm}};

}  // namespace

constinit const Emitter kCublasLtEmitter = {"cuBLASLt", Accepts<true>, kSteps, nullptr, Call};
constinit const Emitter kCudnnEmitter = {"cuDNN", Accepts<false>, kSteps, nullptr, Call};

}  // namespace uopd
