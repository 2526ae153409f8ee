#ifndef UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUBLAS_LT_API_H_
#define UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUBLAS_LT_API_H_

#include <cstddef>
#include <cstdint>

// The part of NVIDIA's cublasLt.h that the runtime uses, so that building needs no CUDA toolkit.
// Handles are void*, and enumerations are int. tests/gpu/test_library_headers.py compares the two.

// X(result, name, parameters)
#define UOPD_CUBLAS_LT_FUNCTIONS(X)                                                           \
  X(const char*, cublasLtGetStatusName, (int status))                                         \
  X(int, cublasLtCreate, (void** handle))                                                     \
  X(int, cublasLtDestroy, (void* handle))                                                     \
  X(int, cublasLtMatmulDescCreate, (void** operation, int compute_type, int scale_type))      \
  X(int, cublasLtMatmulDescSetAttribute,                                                      \
    (void* operation, int name, const void* value, size_t bytes))                             \
  X(int, cublasLtMatmulDescDestroy, (void* operation))                                        \
  X(int, cublasLtMatrixLayoutCreate,                                                          \
    (void** layout, int type, uint64_t rows, uint64_t columns, int64_t column_stride))        \
  X(int, cublasLtMatrixLayoutSetAttribute,                                                    \
    (void* layout, int name, const void* value, size_t bytes))                                \
  X(int, cublasLtMatrixLayoutDestroy, (void* layout))                                         \
  X(int, cublasLtMatmulPreferenceCreate, (void** preference))                                 \
  X(int, cublasLtMatmulPreferenceSetAttribute,                                                \
    (void* preference, int name, const void* value, size_t bytes))                            \
  X(int, cublasLtMatmulPreferenceDestroy, (void* preference))                                 \
  X(int, cublasLtMatmulAlgoGetHeuristic,                                                      \
    (void* handle, void* operation, void* a, void* b, void* c, void* d, void* preference,     \
     int most, uopd::cublas_lt::HeuristicResult* results, int* count))                        \
  X(int, cublasLtMatmulAlgoConfigGetAttribute,                                                \
    (const void* algorithm, int name, void* value, size_t bytes, size_t* written))            \
  X(int, cublasLtMatmul,                                                                      \
    (void* handle, void* operation, const void* alpha, const void* a, void* a_layout,         \
     const void* b, void* b_layout, const void* beta, const void* c, void* c_layout, void* d, \
     void* d_layout, const void* algorithm, void* workspace, size_t workspace_bytes,          \
     void* stream))

// X(our name, NVIDIA's, its value)
#define UOPD_CUBLAS_LT_CONSTANTS(X)                                   \
  X(kNotSupported, CUBLAS_STATUS_NOT_SUPPORTED, 15)                   \
  X(kFloat32, CUDA_R_32F, 0)                                          \
  X(kFloat64, CUDA_R_64F, 1)                                          \
  X(kFloat16, CUDA_R_16F, 2)                                          \
  X(kBFloat16, CUDA_R_16BF, 14)                                       \
  X(kFloat8E4M3, CUDA_R_8F_E4M3, 28)                                  \
  X(kFloat8E5M2, CUDA_R_8F_E5M2, 29)                                  \
  X(kComputeFloat32, CUBLAS_COMPUTE_32F, 68)                          \
  X(kComputeFloat64, CUBLAS_COMPUTE_64F, 70)                          \
  X(kComputeTf32, CUBLAS_COMPUTE_32F_FAST_TF32, 77)                   \
  X(kAsStored, CUBLAS_OP_N, 0)                                        \
  X(kTransposed, CUBLAS_OP_T, 1)                                      \
  X(kBatchCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 5)               \
  X(kBatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 6)     \
  X(kTransposeA, CUBLASLT_MATMUL_DESC_TRANSA, 3)                      \
  X(kTransposeB, CUBLASLT_MATMUL_DESC_TRANSB, 4)                      \
  X(kEpilogue, CUBLASLT_MATMUL_DESC_EPILOGUE, 7)                      \
  X(kBiasPointer, CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8)               \
  X(kScaleAPointer, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, 17)         \
  X(kScaleBPointer, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, 18)         \
  X(kScaleAMode, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, 31)               \
  X(kScaleBMode, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, 32)               \
  X(kScaleByVector, CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F, 3)    \
  X(kBiasEpilogue, CUBLASLT_EPILOGUE_BIAS, 4)                         \
  X(kMostWorkspaceBytes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 1) \
  X(kReductionSchemes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 3) \
  X(kAlignmentOfA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 5)     \
  X(kAlignmentOfB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 6)     \
  X(kAlignmentOfC, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 7)     \
  X(kAlignmentOfD, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 8)     \
  X(kAlgorithmId, CUBLASLT_ALGO_CONFIG_ID, 0)                         \
  X(kReduceInComputeType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, 2)

namespace uopd::cublas_lt {

#define UOPD_DEFINE(ours, theirs, value) inline constexpr int32_t ours = (value);
UOPD_CUBLAS_LT_CONSTANTS(UOPD_DEFINE)
#undef UOPD_DEFINE

// cublasLtMatmulHeuristicResult_t
struct HeuristicResult {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

struct Functions {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define UOPD_DECLARE(result, name, parameters) result(*name) parameters = nullptr;
  UOPD_CUBLAS_LT_FUNCTIONS(UOPD_DECLARE)
#undef UOPD_DECLARE
};

}  // namespace uopd::cublas_lt

#endif  // UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUBLAS_LT_API_H_
