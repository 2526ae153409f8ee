#include "engine/runtime/cuda/libraries/cublas_lt.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/program/shared_library.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/cuda/libraries/cublas_lt_api.h"

#define UOPD_CUBLAS_LT(api, name, ...) Check(api, (api).name(__VA_ARGS__), #name)

namespace uopd {
namespace {

namespace lt = cublas_lt;
using Role = LibraryTensor::Role;
using Descriptor = std::unique_ptr<void, int (*)(void*)>;

absl::Status Check(const lt::Functions& api, int status, const char* call) {
  if (status == 0) return absl::OkStatus();
  return absl::Status(
      status == lt::kNotSupported ? absl::StatusCode::kUnimplemented : absl::StatusCode::kInternal,
      absl::StrCat(call, " failed with ", api.cublasLtGetStatusName(status)));
}

void* Pointer(uint64_t address) { return reinterpret_cast<void*>(address); }

// cuBLASLt's matrices are column-major, so it sees each of ours transposed, and computes the
// output's transpose as b' a'. Its A is therefore our b, and its B our a.
class ProductPlan final : public LibraryPlan {
 public:
  ProductPlan(const lt::Functions& api, void* handle, const SizedCall& call)
      : api_(api),
        handle_(handle),
        is_double_(call.tensors[Role::kA].type->bytes == 8),
        alpha_(call.call->scale),
        added_(call.Has(Role::kAddend) ? Role::kAddend : Role::kOutput) {}

  absl::Status Describe(const SizedCall& call) {
    const bool is_tf32 = call.call->tf32 && call.tensors[Role::kA].type->bytes == 4;
    const int32_t narrow_compute = is_tf32 ? lt::kComputeTf32 : lt::kComputeFloat32;
    void* operation = nullptr;
    UOPD_RETURN_IF_ERROR(UOPD_CUBLAS_LT(api_, cublasLtMatmulDescCreate, &operation,
                                        is_double_ ? lt::kComputeFloat64 : narrow_compute,
                                        is_double_ ? lt::kFloat64 : lt::kFloat32));
    operation_ = Own(operation, api_.cublasLtMatmulDescDestroy);
    UOPD_RETURN_IF_ERROR(DescribeFactor(call, Role::kB, lt::kTransposeA));
    UOPD_RETURN_IF_ERROR(DescribeFactor(call, Role::kA, lt::kTransposeB));
    UOPD_RETURN_IF_ERROR(DescribeMatrix(call, Role::kOutput, 2));
    // To add in place, cuBLASLt wants one descriptor for both matrices.
    if (call.tensors[added_].strides == call.tensors[Role::kOutput].strides) {
      layouts_[added_] = layouts_[Role::kOutput];
    } else {
      UOPD_RETURN_IF_ERROR(DescribeMatrix(call, added_, 2));
    }
    if (call.Has(Role::kBias)) {
      UOPD_RETURN_IF_ERROR(Set(lt::kEpilogue, lt::kBiasEpilogue));
      pointers_.emplace_back(lt::kBiasPointer, Role::kBias);
    }
    if (call.Has(Role::kScaleB)) pointers_.emplace_back(lt::kScaleAPointer, Role::kScaleB);
    if (call.Has(Role::kScaleA)) pointers_.emplace_back(lt::kScaleBPointer, Role::kScaleA);
    if (call.Has(Role::kScaleA) && call.tensors[Role::kScaleA].strides[1] != 0) {
      UOPD_RETURN_IF_ERROR(Set(lt::kScaleAMode, lt::kScaleByVector));
      UOPD_RETURN_IF_ERROR(Set(lt::kScaleBMode, lt::kScaleByVector));
    }
    // The heuristic takes these pointers' alignments from their values, and reads nothing there.
    TensorAddresses examples;
    for (const auto& [name, role] : pointers_) {
      examples[role] = call.tensors[role].alignment;
      // Even so, some GPUs get a kernel that faults on a less aligned bias.
      if (examples[role] < 16) {
        return absl::UnimplementedError("a bias or a scale is not on a 16-byte boundary");
      }
    }
    return SetPointers(examples);
  }

  absl::Status Choose(const SizedCall& call, uint64_t most_workspace_bytes) {
    void* preference = nullptr;
    UOPD_RETURN_IF_ERROR(UOPD_CUBLAS_LT(api_, cublasLtMatmulPreferenceCreate, &preference));
    Own(preference, api_.cublasLtMatmulPreferenceDestroy);
    const auto prefer = [&](int32_t name, auto value) {
      return UOPD_CUBLAS_LT(api_, cublasLtMatmulPreferenceSetAttribute, preference, name, &value,
                            sizeof value);
    };
    UOPD_RETURN_IF_ERROR(prefer(lt::kMostWorkspaceBytes, most_workspace_bytes));
    // A sum that is split keeps its parts in float32, and adds them in a second step.
    UOPD_RETURN_IF_ERROR(prefer(lt::kReductionSchemes, lt::kReduceInComputeType));
    for (const auto& [name, role] :
         {std::pair(lt::kAlignmentOfA, Role::kB), std::pair(lt::kAlignmentOfB, Role::kA),
          std::pair(lt::kAlignmentOfC, added_), std::pair(lt::kAlignmentOfD, Role::kOutput)}) {
      const SizedTensor& tensor = call.tensors[role];
      const int64_t between_matrices = tensor.strides[0] * tensor.type->bytes;
      UOPD_RETURN_IF_ERROR(
          prefer(name, static_cast<uint32_t>(std::gcd(between_matrices, tensor.alignment))));
    }
    constexpr int kMostResults = 32;
    std::vector<lt::HeuristicResult> results(std::min(call.call->algorithm, kMostResults - 1) + 1);
    int count = 0;
    UOPD_RETURN_IF_ERROR(UOPD_CUBLAS_LT(api_, cublasLtMatmulAlgoGetHeuristic, handle_, operation_,
                                        layouts_[Role::kB], layouts_[Role::kA], layouts_[added_],
                                        layouts_[Role::kOutput], preference,
                                        static_cast<int>(results.size()), results.data(), &count));
    results.resize(count);
    std::erase_if(results, [](const lt::HeuristicResult& result) { return result.status != 0; });
    if (results.empty()) return absl::NotFoundError("it has no algorithm for this product");
    choice_ = results.back();
    size_t written = 0;
    return UOPD_CUBLAS_LT(api_, cublasLtMatmulAlgoConfigGetAttribute, choice_.algorithm,
                          lt::kAlgorithmId, &algorithm_id_, sizeof algorithm_id_, &written);
  }

  int64_t workspace_bytes() const override { return static_cast<int64_t>(choice_.workspace_bytes); }
  int64_t algorithm_id() const override { return algorithm_id_; }

  absl::Status Enqueue(const TensorAddresses& at, uint64_t workspace, void* stream) override {
    UOPD_RETURN_IF_ERROR(SetPointers(at));
    const double wide[] = {alpha_, added_ == Role::kAddend ? 1.0 : 0.0};
    const float narrow[] = {static_cast<float>(wide[0]), static_cast<float>(wide[1])};
    const auto factor = [&](int i) -> const void* {
      return is_double_ ? static_cast<const void*>(&wide[i]) : &narrow[i];
    };
    return UOPD_CUBLAS_LT(api_, cublasLtMatmul, handle_, operation_, factor(0),
                          Pointer(at[Role::kB]), layouts_[Role::kB], Pointer(at[Role::kA]),
                          layouts_[Role::kA], factor(1), Pointer(at[added_]), layouts_[added_],
                          Pointer(at[Role::kOutput]), layouts_[Role::kOutput], choice_.algorithm,
                          Pointer(choice_.workspace_bytes > 0 ? workspace : 0),
                          choice_.workspace_bytes, stream);
  }

 private:
  void* Own(void* descriptor, int (*destroy)(void*)) {
    return owned_.emplace_back(descriptor, destroy).get();
  }

  template <typename T>
  absl::Status Set(int32_t name, T value) {
    return UOPD_CUBLAS_LT(api_, cublasLtMatmulDescSetAttribute, operation_, name,
                          static_cast<const void*>(&value), sizeof value);
  }

  absl::Status SetPointers(const TensorAddresses& addresses) {
    for (const auto& [name, role] : pointers_)
      UOPD_RETURN_IF_ERROR(Set(name, Pointer(addresses[role])));
    return absl::OkStatus();
  }

  // Whether the matrix is contiguous along dimension `inner`, 1 or 2, in lines that do not overlap.
  static bool HasLinesAlong(const SizedTensor& tensor, size_t inner) {
    return tensor.strides[inner] == 1 && tensor.strides[3 - inner] >= tensor.sizes[inner];
  }

  absl::Status DescribeFactor(const SizedCall& call, Role role, int32_t transposition) {
    const size_t terms = role == Role::kA ? 2 : 1;
    const size_t inner = HasLinesAlong(call.tensors[role], terms) ? terms : 3 - terms;
    UOPD_RETURN_IF_ERROR(Set(transposition, inner == 2 ? lt::kAsStored : lt::kTransposed));
    return DescribeMatrix(call, role, inner);
  }

  absl::Status DescribeMatrix(const SizedCall& call, Role role, size_t inner) {
    const SizedTensor& tensor = call.tensors[role];
    if (!HasLinesAlong(tensor, inner) || std::ranges::max(tensor.sizes) > INT32_MAX) {
      return absl::OutOfRangeError("a matrix is too large, or its rows overlap");
    }
    void*& layout = layouts_[role];
    UOPD_RETURN_IF_ERROR(UOPD_CUBLAS_LT(api_, cublasLtMatrixLayoutCreate, &layout,
                                        tensor.type->in_cublas_lt, tensor.sizes[inner],
                                        tensor.sizes[3 - inner], tensor.strides[3 - inner]));
    Own(layout, api_.cublasLtMatrixLayoutDestroy);
    if (tensor.sizes[0] == 1) return absl::OkStatus();
    const auto set = [&](int32_t name, auto value) {
      return UOPD_CUBLAS_LT(api_, cublasLtMatrixLayoutSetAttribute, layout, name, &value,
                            sizeof value);
    };
    UOPD_RETURN_IF_ERROR(set(lt::kBatchCount, static_cast<int32_t>(tensor.sizes[0])));
    return set(lt::kBatchStride, tensor.strides[0]);
  }

  const lt::Functions& api_;
  void* const handle_;
  const bool is_double_;
  const double alpha_;
  const Role added_;  // cuBLASLt's C. It is not read if it is the output.
  std::vector<Descriptor> owned_;
  void* operation_ = nullptr;
  ByRole<void*> layouts_;
  std::vector<std::pair<int32_t, Role>>
      pointers_;  // The operation's attributes that are addresses.
  lt::HeuristicResult choice_ = {};
  int32_t algorithm_id_ = 0;
};

class CublasLt final : public VendorLibrary {
 public:
  CublasLt(const lt::Functions& api, void* handle)
      : api_(api), handle_(handle, api.cublasLtDestroy) {}

  absl::StatusOr<std::unique_ptr<LibraryPlan>> Plan(const SizedCall& call,
                                                    int64_t most_workspace_bytes) override {
    auto plan = std::make_unique<ProductPlan>(api_, handle_.get(), call);
    UOPD_RETURN_IF_ERROR(plan->Describe(call));
    UOPD_RETURN_IF_ERROR(plan->Choose(call, most_workspace_bytes));
    return plan;
  }

 private:
  const lt::Functions api_;
  const Descriptor handle_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<VendorLibrary>> OpenCublasLt(int driver_major) {
  constexpr char kFor12[] = "libcublasLt.so.12";
  const bool wants_12 = driver_major == 12 || dlopen(kFor12, RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  SharedLibrary library =
      wants_12 ? SharedLibrary({kFor12}) : SharedLibrary({"libcublasLt.so.13", kFor12});
  lt::Functions api;
#define UOPD_FIND(result, name, parameters) library.Find(#name, api.name);
  UOPD_CUBLAS_LT_FUNCTIONS(UOPD_FIND)
#undef UOPD_FIND
  if (!library.error().empty()) return absl::NotFoundError(library.error());
  void* handle = nullptr;
  UOPD_RETURN_IF_ERROR(UOPD_CUBLAS_LT(api, cublasLtCreate, &handle));
  return std::make_unique<CublasLt>(api, handle);
}

}  // namespace uopd
