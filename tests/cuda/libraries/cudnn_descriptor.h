#ifndef UOPD_TESTS_CUDA_LIBRARIES_CUDNN_DESCRIPTOR_H_
#define UOPD_TESTS_CUDA_LIBRARIES_CUDNN_DESCRIPTOR_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/cuda/libraries/stand_in.h"

// The stand-in for cuDNN's graph interface. See stand_in.h. The numbers are cudnn_graph.h's.

namespace uopd::emulator::cudnn {

enum Kind : uint8_t {
  kPointwise = 0,
  kConvolution = 1,
  kEngine = 2,
  kEngineConfiguration = 3,
  kHeuristic = 4,
  kPlan = 5,
  kForward = 10,
  kBackwardFilter = 11,
  kPointwiseOperation = 13,
  kGraph = 15,
  kVariantPack = 16,
  kTensor = 17,
  kSdpaForward = 41,
  kBandMask = 44,
};

// Each is named for its descriptor's kind, and then as in the header.
enum Name : uint16_t {
  kPointwiseMode = 0,
  kPointwiseMathPrecision = 1,
  kConvolutionComputeType = 100,
  kConvolutionMode,
  kConvolutionDilations,
  kConvolutionStrides,
  kConvolutionPostPaddings,
  kConvolutionPrePaddings,
  kConvolutionSpatialDims,
  kHeuristicMode = 200,
  kHeuristicGraph,
  kHeuristicResults,
  kConfigurationEngine = 300,
  kPlanHandle = 400,
  kPlanConfiguration,
  kPlanWorkspaceSize,
  kForwardAlpha = 700,
  kForwardBeta,
  kForwardConvolution,
  kForwardW,
  kForwardX,
  kForwardY,
  kFilterAlpha = 712,
  kFilterBeta,
  kFilterConvolution,
  kFilterDw,
  kFilterX,
  kFilterDy,
  kOperationPointwise = 750,
  kOperationX,
  kOperationB,
  kOperationY,
  kGraphHandle = 800,
  kGraphOps,
  kTensorAlignment = 900,
  kTensorType,
  kTensorDimensions,
  kTensorStrides,
  kTensorId = 906,
  kTensorIsVirtual,
  kTensorIsByValue,
  kPackIds = 1000,
  kPackPointers,
  kPackWorkspace = 1003,
  kEngineNumericalNote = 1303,
  kSdpaQ = 2800,
  kSdpaK,
  kSdpaV,
  kSdpaO,
  kSdpaStats,
  kSdpaScale,
  kSdpaSubgraph = 2811,
  kSdpaSubgraphInput,
  kSdpaSubgraphOutput,
  kBandX = 3000,
  kBandB = 3005,
  kBandY,
  kBandComparison,
};

// Setting a descriptor as an attribute copies it.
struct Descriptor {
  bool Has(Name name) const { return numbers.contains(name) || parts.contains(name); }
  int64_t Number(Name name) const { return numbers.contains(name) ? numbers.at(name).at(0) : 0; }
  const Descriptor& Part(Name name) const { return *parts.at(name).at(0); }

  Kind kind = kPointwise;
  bool is_finalized = false;
  std::map<Name, std::vector<int64_t>> numbers;  // A float is its value, which must be whole.
  std::map<Name, std::vector<std::shared_ptr<const Descriptor>>> parts;
  void* real = nullptr;  // Its twin in NVIDIA's library.
};

// What is wrong with a finished descriptor of a tensor or an operation; empty if nothing is.
std::string FaultOf(const Descriptor& descriptor);

// The tensors of `graph` that a variant pack must give.
std::vector<const Descriptor*> ArgumentsOf(const Descriptor& graph);

std::string Describe(const Descriptor& graph);

// By tensor id: a device address, or a tensor's value if it is passed by value.
struct Arguments {
  std::map<int64_t, uint64_t> addresses;
  std::map<int64_t, float> values;
};

Result Run(const Descriptor& graph, const Arguments& arguments, bool as_tf32);

}  // namespace uopd::emulator::cudnn

#endif  // UOPD_TESTS_CUDA_LIBRARIES_CUDNN_DESCRIPTOR_H_
