#include "engine/runtime/cuda/libraries/cudnn_graph.h"

#include <cmath>
#include <cstddef>
#include <utility>

namespace uopd::cudnn {
namespace {

using Role = LibraryTensor::Role;
using Indices = SizedTensor::Indices;

class GraphWriter {
 public:
  GraphWriter(const SizedCall& call, Descriptors& descriptors)
      : call_(call),
        descriptors_(descriptors),
        sum_type_(call.tensors[Role::kA].type->bytes == 8 ? kFloat64 : kFloat32) {}

  Graph Write(void* handle) && {
    const std::vector<void*> operations =
        call_.call->operation == LibraryCall::Operation::kAttention
            ? std::vector<void*>{Attention()}
            : Convolution();
    graph_.descriptor =
        descriptors_.Make(kGraph, {Attribute::Of(kGraphOperations, kDescriptorType, operations),
                                   {kGraphHandle, kHandleType, handle}});
    return std::move(graph_);
  }

 private:
  // `flag` is an attribute to make true, or 0. The tensor's id is then `last_id_`.
  void* Tensor(int32_t type, const Indices& sizes, const Indices& strides, int64_t alignment,
               int32_t flag = 0) {
    const bool yes = true;
    std::vector<Attribute> attributes = {{kTensorId, ++last_id_},
                                         {kTensorType, kDataTypeType, type},
                                         {kTensorAlignment, alignment},
                                         Attribute::Of(kTensorSizes, kInt64Type, sizes),
                                         Attribute::Of(kTensorStrides, kInt64Type, strides)};
    if (flag != 0) attributes.emplace_back(flag, kBoolType, yes);
    return descriptors_.Make(kTensor, attributes);
  }

  void* InMemory(Role role, const SizedTensor& tensor) {
    void* descriptor =
        Tensor(tensor.type->in_cudnn.value(), tensor.sizes, tensor.strides, tensor.alignment);
    graph_.inputs.push_back({last_id_, role});
    return descriptor;
  }
  void* InMemory(Role role) { return InMemory(role, call_.tensors[role]); }

  // A result that one operation passes to the next, unrounded.
  void* Virtual(const Indices& sizes, const Indices& strides) {
    return Tensor(sum_type_, sizes, strides, 16, kTensorIsVirtual);
  }

  void* Number(float value) {
    void* descriptor =
        Tensor(kFloat32, Indices(4, 1), Indices(4, 1), sizeof value, kTensorIsByValue);
    graph_.numbers.push_back({last_id_, value});
    return descriptor;
  }

  void* Window() {
    Indices strides;
    Indices dilations;
    Indices before;
    Indices after;
    for (const SlidingWindow& window : call_.call->windows) {
      strides.push_back(window.stride);
      dilations.push_back(window.dilation);
      before.push_back(window.padding_before);
      after.push_back(window.padding_after);
    }
    return descriptors_.Make(kWindow, {{kWindowSumType, kDataTypeType, sum_type_},
                                       {kWindowMode, kConvolutionModeType, kCrossCorrelation},
                                       {kWindowAxes, static_cast<int64_t>(strides.size())},
                                       Attribute::Of(kWindowStrides, kInt64Type, strides),
                                       Attribute::Of(kWindowDilations, kInt64Type, dilations),
                                       Attribute::Of(kWindowPaddingBefore, kInt64Type, before),
                                       Attribute::Of(kWindowPaddingAfter, kInt64Type, after)});
  }

  // An attribute that is 0 or 1 in the sum's type.
  Attribute Factor(int32_t name, size_t value) const {
    static constexpr float kNarrow[] = {0, 1};
    static constexpr double kWide[] = {0, 1};
    return sum_type_ == kFloat64 ? Attribute(name, kDoubleType, kWide[value])
                                 : Attribute(name, kFloatType, kNarrow[value]);
  }

  std::vector<void*> Convolution() {
    if (call_.call->operation == LibraryCall::Operation::kFilterGradient) {
      return {descriptors_.Make(kGradient, {{kGradientImage, InMemory(Role::kA)},
                                            {kGradientFeatures, InMemory(Role::kB)},
                                            {kGradientFilter, InMemory(Role::kOutput)},
                                            {kGradientWindow, Window()},
                                            Factor(kGradientAlpha, 1),
                                            Factor(kGradientBeta, 0)})};
    }
    const SizedTensor& output = call_.tensors[Role::kOutput];
    const bool has_bias = call_.Has(Role::kBias);
    void* sums = has_bias ? Virtual(output.sizes, output.strides) : InMemory(Role::kOutput);
    void* forward = descriptors_.Make(kForward, {{kForwardImage, InMemory(Role::kA)},
                                                 {kForwardFilter, InMemory(Role::kB)},
                                                 {kForwardFeatures, sums},
                                                 {kForwardWindow, Window()},
                                                 Factor(kForwardAlpha, 1),
                                                 Factor(kForwardBeta, 0)});
    if (!has_bias) return {forward};

    // cuDNN broadcasts dimensions of size 1, and wants the strides of a channels-last tensor.
    SizedTensor bias = call_.tensors[Role::kBias];
    for (size_t axis = 0; axis < bias.sizes.size(); ++axis) {
      if (axis == 1) continue;
      bias.sizes[axis] = 1;
      bias.strides[axis] = bias.sizes[1];
    }
    void* add = descriptors_.Make(kPointwise, {{kPointwiseMode, kPointwiseModeType, kAdd},
                                               {kPointwisePrecision, kDataTypeType, sum_type_}});
    return {forward,
            descriptors_.Make(kElementwise, {{kElementwiseFunction, add},
                                             {kElementwiseFirst, sums},
                                             {kElementwiseSecond, InMemory(Role::kBias, bias)},
                                             {kElementwiseOutput, InMemory(Role::kOutput)}})};
  }

  void* Attention() {
    void* const queries = InMemory(Role::kA);
    void* const keys = InMemory(Role::kB);
    void* const values = InMemory(Role::kValues);
    void* const output = InMemory(Role::kOutput);
    void* const scale = Number(static_cast<float>(call_.call->scale));
    std::vector<Attribute> attributes = {{kAttentionQueries, queries},
                                         {kAttentionKeys, keys},
                                         {kAttentionValues, values},
                                         {kAttentionOutput, output},
                                         {kAttentionScale, scale}};
    void* const log_totals = call_.Has(Role::kLogTotals) ? InMemory(Role::kLogTotals) : nullptr;
    if (log_totals != nullptr) attributes.emplace_back(kAttentionLogTotals, log_totals);
    if (!call_.call->causal_offset) return descriptors_.Make(kAttention, attributes);

    // The mask is a graph of its own, which keeps each score whose row is at least its column.
    Indices sizes = call_.tensors[Role::kA].sizes;
    sizes[3] = call_.tensors[Role::kB].sizes[2];
    const Indices strides = {sizes[1] * sizes[2] * sizes[3], sizes[2] * sizes[3], sizes[3], 1};
    void* const scores = Virtual(sizes, strides);
    const int64_t scores_id = last_id_;
    void* const masked = Virtual(sizes, strides);
    const int64_t masked_id = last_id_;
    void* const band = descriptors_.Make(kBand, {{kBandInput, scores},
                                                 {kBandFill, Number(-INFINITY)},
                                                 {kBandOutput, masked},
                                                 {kBandComparison, kPointwiseModeType, kAtLeast}});
    void* const mask = descriptors_.Make(kGraph, {{kGraphOperations, band}});
    attributes.insert(attributes.end(), {{kAttentionMask, mask},
                                         {kAttentionMaskInput, scores_id},
                                         {kAttentionMaskOutput, masked_id}});
    return descriptors_.Make(kAttention, attributes);
  }

  const SizedCall& call_;
  Descriptors& descriptors_;
  const int32_t sum_type_;
  int64_t last_id_ = 0;
  Graph graph_;
};

}  // namespace

Graph DescribeGraph(const SizedCall& call, void* handle, Descriptors& descriptors) {
  return GraphWriter(call, descriptors).Write(handle);
}

}  // namespace uopd::cudnn
