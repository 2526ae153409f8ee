#ifndef UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUDNN_GRAPH_H_
#define UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUDNN_GRAPH_H_

#include <cstdint>
#include <vector>

#include "engine/runtime/cuda/libraries/cudnn_descriptors.h"
#include "engine/runtime/cuda/libraries/sized_call.h"

namespace uopd::cudnn {

// A call as cuDNN's graph of operations.
struct Graph {
  // A tensor that each run must be given.
  struct Input {
    int64_t id = 0;
    LibraryTensor::Role role = LibraryTensor::Role::kOutput;
  };
  // A number that each run passes by value.
  struct Number {
    int64_t id = 0;
    float value = 0;
  };

  void* descriptor = nullptr;
  std::vector<Input> inputs;
  std::vector<Number> numbers;
};

// Describes a convolution, a filter's gradient or attention, whose types are all cuDNN's. An error
// is left in `descriptors`.
Graph DescribeGraph(const SizedCall& call, void* handle, Descriptors& descriptors);

}  // namespace uopd::cudnn

#endif  // UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUDNN_GRAPH_H_
