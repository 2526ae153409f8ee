#ifndef UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUDNN_API_H_
#define UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUDNN_API_H_

#include <cstddef>
#include <cstdint>

// The part of cuDNN 9's cudnn_graph.h that the runtime uses, so that building needs no cuDNN.
// Handles are void*, and enumerations are int. tests/gpu/test_library_headers.py compares the two.

// X(result, name, parameters)
#define UOPD_CUDNN_FUNCTIONS(X)                                                         \
  X(const char*, cudnnGetErrorString, (int status))                                     \
  X(size_t, cudnnGetVersion, ())                                                        \
  X(int, cudnnCreate, (void** handle))                                                  \
  X(int, cudnnDestroy, (void* handle))                                                  \
  X(int, cudnnSetStream, (void* handle, void* stream))                                  \
  X(int, cudnnBackendCreateDescriptor, (int kind, void** descriptor))                   \
  X(int, cudnnBackendDestroyDescriptor, (void* descriptor))                             \
  X(int, cudnnBackendSetAttribute,                                                      \
    (void* descriptor, int name, int type, int64_t count, const void* values))          \
  X(int, cudnnBackendGetAttribute,                                                      \
    (void* descriptor, int name, int type, int64_t most, int64_t* count, void* values)) \
  X(int, cudnnBackendFinalize, (void* descriptor))                                      \
  X(int, cudnnBackendExecute, (void* handle, void* plan, void* arguments))

// X(our name, NVIDIA's, its value)
#define UOPD_CUDNN_CONSTANTS(X)                                                    \
  X(kNotSupported, CUDNN_STATUS_NOT_SUPPORTED, 3000)                               \
  X(kFloat32, CUDNN_DATA_FLOAT, 0)                                                 \
  X(kFloat64, CUDNN_DATA_DOUBLE, 1)                                                \
  X(kFloat16, CUDNN_DATA_HALF, 2)                                                  \
  X(kBFloat16, CUDNN_DATA_BFLOAT16, 9)                                             \
  X(kCrossCorrelation, CUDNN_CROSS_CORRELATION, 1)                                 \
  X(kAdd, CUDNN_POINTWISE_ADD, 0)                                                  \
  X(kAtLeast, CUDNN_POINTWISE_CMP_GE, 303)                                         \
  X(kFallbackHeuristic, CUDNN_HEUR_MODE_FALLBACK, 2)                               \
  X(kUsualHeuristic, CUDNN_HEUR_MODE_A, 3)                                         \
  X(kUsesTensorCores, CUDNN_NUMERICAL_NOTE_TENSOR_CORE, 0)                         \
  X(kNarrowsInputs, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, 1)                   \
  X(kNarrowsSums, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, 2)             \
  X(kUsesFft, CUDNN_NUMERICAL_NOTE_FFT, 3)                                         \
  X(kIsNondeterministic, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, 4)                 \
  X(kUsesWinograd, CUDNN_NUMERICAL_NOTE_WINOGRAD, 5)                               \
  X(kUsesWinograd4, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4, 6)                     \
  X(kUsesWinograd6, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6, 7)                     \
  X(kUsesWinograd13, CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13, 8)                  \
  X(kHandleType, CUDNN_TYPE_HANDLE, 0)                                             \
  X(kDataTypeType, CUDNN_TYPE_DATA_TYPE, 1)                                        \
  X(kBoolType, CUDNN_TYPE_BOOLEAN, 2)                                              \
  X(kInt64Type, CUDNN_TYPE_INT64, 3)                                               \
  X(kFloatType, CUDNN_TYPE_FLOAT, 4)                                               \
  X(kDoubleType, CUDNN_TYPE_DOUBLE, 5)                                             \
  X(kPointerType, CUDNN_TYPE_VOID_PTR, 6)                                          \
  X(kConvolutionModeType, CUDNN_TYPE_CONVOLUTION_MODE, 7)                          \
  X(kHeuristicModeType, CUDNN_TYPE_HEUR_MODE, 8)                                   \
  X(kNoteType, CUDNN_TYPE_NUMERICAL_NOTE, 11)                                      \
  X(kPointwiseModeType, CUDNN_TYPE_POINTWISE_MODE, 14)                             \
  X(kDescriptorType, CUDNN_TYPE_BACKEND_DESCRIPTOR, 15)                            \
  X(kPointwise, CUDNN_BACKEND_POINTWISE_DESCRIPTOR, 0)                             \
  X(kPointwiseMode, CUDNN_ATTR_POINTWISE_MODE, 0)                                  \
  X(kPointwisePrecision, CUDNN_ATTR_POINTWISE_MATH_PREC, 1)                        \
  X(kWindow, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR, 1)                              \
  X(kWindowSumType, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, 100)                         \
  X(kWindowMode, CUDNN_ATTR_CONVOLUTION_CONV_MODE, 101)                            \
  X(kWindowDilations, CUDNN_ATTR_CONVOLUTION_DILATIONS, 102)                       \
  X(kWindowStrides, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, 103)                    \
  X(kWindowPaddingAfter, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, 104)                \
  X(kWindowPaddingBefore, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, 105)                \
  X(kWindowAxes, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 106)                         \
  X(kEngine, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 2)                                   \
  X(kEngineId, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, 1301)                               \
  X(kEngineNotes, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, 1303)                          \
  X(kConfiguration, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 3)                         \
  X(kConfigurationEngine, CUDNN_ATTR_ENGINECFG_ENGINE, 300)                        \
  X(kHeuristic, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR, 4)                            \
  X(kHeuristicMode, CUDNN_ATTR_ENGINEHEUR_MODE, 200)                               \
  X(kHeuristicGraph, CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, 201)                   \
  X(kHeuristicResults, CUDNN_ATTR_ENGINEHEUR_RESULTS, 202)                         \
  X(kPlan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR, 5)                             \
  X(kPlanHandle, CUDNN_ATTR_EXECUTION_PLAN_HANDLE, 400)                            \
  X(kPlanConfiguration, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, 401)              \
  X(kPlanWorkspaceBytes, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 402)            \
  X(kForward, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, 10)          \
  X(kForwardAlpha, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 700)            \
  X(kForwardBeta, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 701)              \
  X(kForwardWindow, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, 702)       \
  X(kForwardFilter, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, 703)               \
  X(kForwardImage, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, 704)                \
  X(kForwardFeatures, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, 705)             \
  X(kGradient, CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR, 11) \
  X(kGradientAlpha, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, 712)        \
  X(kGradientBeta, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, 713)          \
  X(kGradientWindow, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, 714)   \
  X(kGradientFilter, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, 715)          \
  X(kGradientImage, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, 716)            \
  X(kGradientFeatures, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, 717)        \
  X(kElementwise, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR, 13)                \
  X(kElementwiseFunction, CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, 750)       \
  X(kElementwiseFirst, CUDNN_ATTR_OPERATION_POINTWISE_XDESC, 751)                  \
  X(kElementwiseSecond, CUDNN_ATTR_OPERATION_POINTWISE_BDESC, 752)                 \
  X(kElementwiseOutput, CUDNN_ATTR_OPERATION_POINTWISE_YDESC, 753)                 \
  X(kGraph, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, 15)                           \
  X(kGraphHandle, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, 800)                           \
  X(kGraphOperations, CUDNN_ATTR_OPERATIONGRAPH_OPS, 801)                          \
  X(kArguments, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, 16)                         \
  X(kArgumentIds, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, 1000)                        \
  X(kArgumentAddresses, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, 1001)               \
  X(kArgumentWorkspace, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, 1003)                   \
  X(kTensor, CUDNN_BACKEND_TENSOR_DESCRIPTOR, 17)                                  \
  X(kTensorAlignment, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, 900)                       \
  X(kTensorType, CUDNN_ATTR_TENSOR_DATA_TYPE, 901)                                 \
  X(kTensorSizes, CUDNN_ATTR_TENSOR_DIMENSIONS, 902)                               \
  X(kTensorStrides, CUDNN_ATTR_TENSOR_STRIDES, 903)                                \
  X(kTensorId, CUDNN_ATTR_TENSOR_UNIQUE_ID, 906)                                   \
  X(kTensorIsVirtual, CUDNN_ATTR_TENSOR_IS_VIRTUAL, 907)                           \
  X(kTensorIsByValue, CUDNN_ATTR_TENSOR_IS_BY_VALUE, 908)                          \
  X(kAttention, CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR, 41)                   \
  X(kAttentionQueries, CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, 2800)                  \
  X(kAttentionKeys, CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, 2801)                     \
  X(kAttentionValues, CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, 2802)                   \
  X(kAttentionOutput, CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, 2803)                   \
  X(kAttentionLogTotals, CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC, 2804)            \
  X(kAttentionScale, CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, 2805)                \
  X(kAttentionMask, CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH, 2811)                  \
  X(kAttentionMaskInput, CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_INPUT_UID, 2812)   \
  X(kAttentionMaskOutput, CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_OUTPUT_UID, 2813) \
  X(kBand, CUDNN_BACKEND_OPERATION_DIAGONAL_BAND_MASK_DESCRIPTOR, 44)              \
  X(kBandInput, CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_XDESC, 3000)               \
  X(kBandFill, CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_BDESC, 3005)                \
  X(kBandOutput, CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_YDESC, 3006)              \
  X(kBandComparison, CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_COMPARISON_MODE, 3007)

namespace uopd::cudnn {

#define UOPD_DEFINE(ours, theirs, value) inline constexpr int32_t ours = (value);
UOPD_CUDNN_CONSTANTS(UOPD_DEFINE)
#undef UOPD_DEFINE

struct Functions {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define UOPD_DECLARE(result, name, parameters) result(*name) parameters = nullptr;
  UOPD_CUDNN_FUNCTIONS(UOPD_DECLARE)
#undef UOPD_DECLARE
};

}  // namespace uopd::cudnn

#endif  // UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUDNN_API_H_
