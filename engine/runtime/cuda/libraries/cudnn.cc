#include "engine/runtime/cuda/libraries/cudnn.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/program/shared_library.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/cuda/libraries/cudnn_descriptors.h"
#include "engine/runtime/cuda/libraries/cudnn_graph.h"

namespace uopd {
namespace cudnn {
namespace {

// Whether an engine with this note would give other bits on each run, or be less exact than a plain
// sum of products. On float32 inputs, tensor cores mean TF32.
bool RulesOut(int32_t note, const SizedCall& call) {
  if (note == kUsesTensorCores) {
    return call.tensors[LibraryTensor::Role::kA].type->bytes == 4 && !call.call->tf32;
  }
  constexpr int32_t kNever[] = {
      kIsNondeterministic, kNarrowsInputs, kNarrowsSums,   kUsesFft,
      kUsesWinograd,       kUsesWinograd4, kUsesWinograd6, kUsesWinograd13};
  return std::ranges::count(kNever, note) > 0;
}

// An earlier cuDNN lacks some of the call's descriptors, and calls that an internal error.
absl::Status CheckVersion(const LibraryCall& call, size_t version) {
  if (call.operation != LibraryCall::Operation::kAttention) return absl::OkStatus();
  const size_t least_minor = call.causal_offset ? 21 : 13;
  const size_t minor = version / 100 % 100;
  if (minor >= least_minor) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat(call.causal_offset ? "causal " : "",
                                               "attention needs version 9.", least_minor,
                                               ", and this is 9.", minor));
}

class GraphPlan final : public LibraryPlan {
 public:
  GraphPlan(const Functions& api, void* handle) : api_(api), handle_(handle), shared_(api) {}

  absl::Status Choose(const SizedCall& call, int64_t most_workspace_bytes) {
    graph_ = DescribeGraph(call, handle_, shared_);
    UOPD_RETURN_IF_ERROR(shared_.status());
    int32_t wanted = call.call->algorithm;
    for (const int32_t mode : {kUsualHeuristic, kFallbackHeuristic}) {
      for (void* configuration : Configurations(mode)) {
        if (TryPlan(configuration, call, most_workspace_bytes) && wanted-- == 0) break;
      }
      if (plan_ != nullptr) return absl::OkStatus();
    }
    return absl::NotFoundError(absl::StrCat(
        "it has no algorithm that repeats its bits, sums exactly enough and needs at most ",
        most_workspace_bytes >> 20, " MiB of workspace"));
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }
  int64_t algorithm_id() const override { return engine_id_; }

  absl::Status Enqueue(const TensorAddresses& addresses, uint64_t workspace,
                       void* stream) override {
    std::vector<int64_t> ids;
    std::vector<void*> pointers;
    ids.reserve(graph_.inputs.size() + graph_.numbers.size());
    pointers.reserve(ids.capacity());
    for (const Graph::Input& input : graph_.inputs) {
      ids.push_back(input.id);
      pointers.push_back(reinterpret_cast<void*>(addresses[input.role]));
    }
    for (Graph::Number& number : graph_.numbers) {
      ids.push_back(number.id);
      pointers.push_back(&number.value);
    }
    Descriptors descriptors(api_);
    void* arguments = descriptors.Make(
        kArguments, {Attribute::Of(kArgumentIds, kInt64Type, ids),
                     Attribute::Of(kArgumentAddresses, kPointerType, pointers),
                     {kArgumentWorkspace, kPointerType, reinterpret_cast<void*>(workspace)}});
    UOPD_RETURN_IF_ERROR(descriptors.status());
    UOPD_RETURN_IF_ERROR(Check(api_, api_.cudnnSetStream(handle_, stream), "cudnnSetStream"));
    return Check(api_, api_.cudnnBackendExecute(handle_, plan_, arguments), "cudnnBackendExecute");
  }

 private:
  // The best first. None if the heuristic does not know the graph.
  std::vector<void*> Configurations(int32_t mode) {
    Descriptors& descriptors = *heuristics_.emplace_back(std::make_unique<Descriptors>(api_));
    void* heuristic = descriptors.Make(kHeuristic, {{kHeuristicGraph, graph_.descriptor},
                                                    {kHeuristicMode, kHeuristicModeType, mode}});
    std::vector<void*> found(
        descriptors.Get(heuristic, kHeuristicResults, kDescriptorType, 0, nullptr));
    if (found.empty()) return found;
    for (void*& configuration : found) configuration = descriptors.Empty(kConfiguration);
    const int64_t count = std::ssize(found);
    found.resize(std::min(count, descriptors.Get(heuristic, kHeuristicResults, kDescriptorType,
                                                 count, static_cast<void*>(found.data()))));
    return found;
  }

  // A configuration that the heuristic lists may still refuse to become a plan.
  bool TryPlan(void* configuration, const SizedCall& call, int64_t most_workspace_bytes) {
    auto descriptors = std::make_unique<Descriptors>(api_);
    void* engine = descriptors->Empty(kEngine);
    descriptors->Get(configuration, kConfigurationEngine, kDescriptorType, 1,
                     static_cast<void*>(&engine));
    std::vector<int32_t> notes(descriptors->Get(engine, kEngineNotes, kNoteType, 0, nullptr));
    if (!notes.empty())
      descriptors->Get(engine, kEngineNotes, kNoteType, std::ssize(notes), notes.data());
    if (std::ranges::any_of(notes, [&](int32_t note) { return RulesOut(note, call); }))
      return false;
    void* plan = descriptors->Make(
        kPlan, {{kPlanHandle, kHandleType, handle_}, {kPlanConfiguration, configuration}});
    int64_t bytes = 0;
    descriptors->Get(plan, kPlanWorkspaceBytes, kInt64Type, 1, &bytes);
    int64_t id = 0;
    descriptors->Get(engine, kEngineId, kInt64Type, 1, &id);
    if (!descriptors->status().ok() || bytes > most_workspace_bytes) return false;
    of_plan_ = std::move(descriptors);
    plan_ = plan;
    workspace_bytes_ = bytes;
    engine_id_ = id;
    return true;
  }

  const Functions& api_;
  void* const handle_;
  Descriptors shared_;
  Graph graph_;
  std::vector<std::unique_ptr<Descriptors>> heuristics_;
  std::unique_ptr<Descriptors> of_plan_;
  void* plan_ = nullptr;
  int64_t workspace_bytes_ = 0;
  int64_t engine_id_ = 0;
};

class Cudnn final : public VendorLibrary {
 public:
  Cudnn(const Functions& api, void* handle) : api_(api), handle_(handle, api.cudnnDestroy) {}

  absl::StatusOr<std::unique_ptr<LibraryPlan>> Plan(const SizedCall& call,
                                                    int64_t most_workspace_bytes) override {
    for (const SizedTensor& tensor : call.tensors.values) {
      if (tensor.type == nullptr || tensor.type->in_cudnn) continue;
      return absl::UnimplementedError(absl::StrCat("it is not used for ", tensor.type->name));
    }
    if (call.call->causal_offset.value_or(0) != 0) {
      return absl::UnimplementedError("it is not used for a mask off the main diagonal");
    }
    UOPD_RETURN_IF_ERROR(CheckVersion(*call.call, api_.cudnnGetVersion()));
    auto plan = std::make_unique<GraphPlan>(api_, handle_.get());
    UOPD_RETURN_IF_ERROR(plan->Choose(call, most_workspace_bytes));
    return plan;
  }

 private:
  const Functions api_;
  const std::unique_ptr<void, int (*)(void*)> handle_;
};

}  // namespace
}  // namespace cudnn

absl::StatusOr<std::unique_ptr<VendorLibrary>> OpenCudnn() {
  SharedLibrary library({"libcudnn.so.9"});
  cudnn::Functions api;
#define UOPD_FIND(result, name, parameters) library.Find(#name, api.name);
  UOPD_CUDNN_FUNCTIONS(UOPD_FIND)
#undef UOPD_FIND
  if (!library.error().empty()) return absl::NotFoundError(library.error());
  void* handle = nullptr;
  UOPD_RETURN_IF_ERROR(cudnn::Check(api, api.cudnnCreate(&handle), "cudnnCreate"));
  return std::make_unique<cudnn::Cudnn>(api, handle);
}

}  // namespace uopd
