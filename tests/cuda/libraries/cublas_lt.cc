// A stand-in for cuBLASLt. See stand_in.h.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tests/cuda/libraries/stand_in.h"

namespace uopd::emulator {
namespace {

enum Status : int { kOk = 0, kNoContext = 1, kInvalid = 7, kFailed = 13, kUnsupported = 15 };

template <typename... Parts>
Status Invalid(const Parts&... parts) {
  ReportViolation(absl::StrCat("cuBLASLt: ", parts...));
  return kInvalid;
}

// Calls NVIDIA's function of this name too, if its library is in use.
template <typename... Arguments>
Status AlsoReal(const char* name, Arguments... arguments) {
  const auto real =
      reinterpret_cast<int (*)(Arguments...)>(RealSymbol("cu13/lib/libcublasLt.so.13", name));
  const int status = real != nullptr ? real(arguments...) : 0;
  return status == 0 ? kOk : Invalid("NVIDIA's own ", name, " gives status ", status);
}

// Its attributes, with their sizes in bytes and their defaults.
struct Descriptor {
  struct Attribute {
    size_t bytes;
    int64_t value = 0;
  };

  int64_t operator[](int name) const { return attributes.at(name).value; }

  Status Set(const char* function, int name, const void* value, size_t bytes) {
    const auto found = attributes.find(name);
    if (found == attributes.end() || found->second.bytes != bytes) {
      return Invalid(function, " has no attribute ", name, " of ", bytes, " bytes");
    }
    found->second.value = 0;
    std::memcpy(&found->second.value, value, bytes);
    return AlsoReal(function, real, name, value, bytes);
  }

  static Status Destroy(const char* function, Descriptor* descriptor) {
    const Status status = AlsoReal(function, descriptor->real);
    delete descriptor;
    return status;
  }

  std::map<int, Attribute> attributes;
  void* real = nullptr;
};

enum LayoutAttribute : uint8_t { kType = 0, kRows = 2, kColumns, kLd, kBatchCount, kBatchStride };
enum OperationAttribute : uint8_t {
  kComputeType = 0,
  kScaleType = 1,
  kTransA = 3,
  kTransB = 4,
  kEpilogue = 7,
  kBias = 8,
  kScaleA = 17,
  kScaleB = 18,
  kScaleModeA = 31,
  kScaleModeB = 32,
};
enum PreferenceAttribute : uint8_t { kMostWorkspace = 1, kSchemes = 3, kAlignA = 5 };
enum ComputeType : uint8_t { k32F = 68, k64F = 70, k32FFastTf32 = 77 };

std::string TypeName(int64_t type) {
  const std::map<int64_t, std::string> names = {{0, "f32"},   {1, "f64"},   {2, "f16"},
                                                {14, "bf16"}, {28, "e4m3"}, {29, "e5m2"}};
  return names.contains(type) ? names.at(type) : "";
}

// A column-major matrix, as its operation sees it.
struct Matrix {
  Matrix(const Descriptor& layout, bool is_transposed, const void* address)
      : array{TypeName(layout[kType]), reinterpret_cast<uint64_t>(address)},
        rows(layout[is_transposed ? kColumns : kRows]),
        columns(layout[is_transposed ? kRows : kColumns]),
        row_stride(is_transposed ? layout[kLd] : 1),
        column_stride(is_transposed ? 1 : layout[kLd]),
        batch(layout[kBatchCount]),
        batch_stride(layout[kBatchStride]) {}

  int64_t Offset(int64_t number, int64_t row, int64_t column) const {
    return number * batch_stride + row * row_stride + column * column_stride;
  }
  Result Check() const { return array.Check(Offset(batch - 1, rows - 1, columns - 1) + 1); }

  Array array;
  int64_t rows, columns, row_stride, column_stride, batch, batch_stride;
};

// D = alpha * scales * op(A) op(B) + beta * C + bias
struct Product {
  Status Validate() const {
    const std::string& in = a.array.type;
    const std::string& out = d.array.type;
    if (a.columns != b.rows || a.rows != d.rows || b.columns != d.columns || c.rows != d.rows ||
        c.columns != d.columns || a.batch != d.batch || b.batch != d.batch || c.batch != d.batch) {
      return Invalid("the matrices' sizes do not fit");
    }
    const bool is_fp8 = Array::BytesOf(in) == 1;
    const bool takes_types =
        is_fp8 ? Array::BytesOf(b.array.type) == 1 && (in == "e4m3" || b.array.type == "e4m3") &&
                     (out == "bf16" || out == "f16" || out == "f32")
               : b.array.type == in && (out == in || (out == "f32" && Array::BytesOf(in) == 2));
    const int64_t compute = operation[kComputeType];
    const bool takes_compute =
        in == "f64" ? compute == k64F && operation[kScaleType] == 1
                    : (compute == k32F || (compute == k32FFastTf32 && in == "f32")) &&
                          operation[kScaleType] == 0;
    if (!takes_types || !takes_compute || c.array.type != out) {
      return Invalid("it has no product of ", in, " and ", b.array.type, " into ", out,
                     " with compute type ", compute);
    }
    if (operation[kEpilogue] != 1 && (operation[kEpilogue] != 4 || operation[kBias] == 0)) {
      return Invalid("the epilogue is unknown, or lacks its bias");
    }
    if (!is_fp8)
      return operation[kScaleA] == 0 && operation[kScaleB] == 0 ? kOk
                                                                : Invalid("only fp8 has scales");
    if (operation[kScaleModeA] != operation[kScaleModeB])
      return Invalid("the scales' modes differ");
    const auto has_whole_lines = [](const Matrix& m) {
      return std::max(m.row_stride, m.column_stride) * Array::BytesOf(m.array.type) % 16 == 0;
    };
    return operation[kTransA] == 1 && operation[kTransB] == 0 && has_whole_lines(a) &&
                   has_whole_lines(b) && has_whole_lines(d)
               ? kOk
               : kUnsupported;
  }

  std::string Describe() const {
    return absl::StrCat("product ", a.array.type, ">", d.array.type, " ", d.batch, "x", d.columns,
                        "x", d.rows, "x", a.columns, operation[kEpilogue] == 4 ? " bias" : "",
                        beta != 0 ? " addend" : "", alpha != 1 ? " alpha" : "",
                        operation[kScaleA] != 0 ? " scales" : "",
                        operation[kComputeType] == k32FFastTf32 ? " tf32" : "");
  }

  double Scale(int pointer, int64_t index) const {
    const Array scales = {"f32", static_cast<uint64_t>(operation[pointer])};
    return scales.address == 0 ? 1 : scales.Get(operation[kScaleModeA] == 3 ? index : 0);
  }

  Result Run() const {
    for (const Matrix* matrix : {&a, &b, &c, &d}) UOPD_RETURN_IF_FAILED(matrix->Check());
    const Array bias = {d.array.type, static_cast<uint64_t>(operation[kBias])};
    if (operation[kEpilogue] == 4) UOPD_RETURN_IF_FAILED(bias.Check(d.rows));
    const bool tf32 = operation[kComputeType] == k32FFastTf32 || HasFault("tf32");
    const int64_t terms = a.columns;
    for (int64_t number = 0; number < d.batch; ++number) {
      std::vector<double> rows(d.rows * terms);
      for (int64_t i = 0; i < d.rows * terms; ++i)
        rows[i] = a.array.Get(a.Offset(number, i / terms, i % terms), tf32);
      for (int64_t j = 0; j < d.columns; ++j) {
        std::vector<double> column(terms);
        for (int64_t k = 0; k < terms; ++k) column[k] = b.array.Get(b.Offset(number, k, j), tf32);
        for (int64_t i = 0; i < d.rows; ++i) {
          double value = 0;
          for (int64_t k = 0; k < terms; ++k) value += rows[i * terms + k] * column[k];
          value *= alpha * Scale(kScaleA, i) * Scale(kScaleB, j);
          if (beta != 0) value += beta * c.array.Get(c.Offset(number, i, j));
          if (operation[kEpilogue] == 4) value += bias.Get(i);
          d.array.Set(d.Offset(number, i, j), value);
        }
      }
    }
    return kSuccess;
  }

  Descriptor operation;
  Matrix a, b, c, d;
  double alpha = 1;
  double beta = 0;
};

struct Algorithm {
  uint64_t
      scheme;  // Of a split sum: 2 keeps the parts in the compute type, 1 and 4 in the output's.
  uint64_t workspace_bytes;
  uint64_t alignments[4];  // That it counts on, of A, B, C and D.
  uint64_t id;
  uint64_t unused;
};

struct HeuristicResult {
  Algorithm algorithm;
  size_t workspace_bytes;
  int state;
  float waves;
  int reserved[4];
};

}  // namespace

#pragma clang diagnostic ignored "-Wmissing-prototypes"
extern "C" {

const char* cublasLtGetStatusName(int status) {
  return status == kUnsupported ? "CUBLAS_STATUS_NOT_SUPPORTED"
         : status == kFailed    ? "CUBLAS_STATUS_EXECUTION_FAILED"
                                : "CUBLAS_STATUS_INVALID_VALUE";
}

int cublasLtCreate(int** handle) {
  *handle = new int(CurrentDevice());
  return **handle >= 0 ? kOk : kNoContext;
}

int cublasLtDestroy(const int* handle) {
  const bool is_current = *handle == CurrentDevice();
  delete handle;
  return is_current ? kOk : Invalid("a handle was destroyed outside its context");
}

int cublasLtMatmulDescCreate(void** result, int compute_type, int scale_type) {
  auto* operation = new Descriptor{{{kComputeType, {4, compute_type}},
                                    {kScaleType, {4, scale_type}},
                                    {kTransA, {4}},
                                    {kTransB, {4}},
                                    {kEpilogue, {4, 1}},
                                    {kBias, {8}},
                                    {kScaleA, {8}},
                                    {kScaleB, {8}},
                                    {kScaleModeA, {4}},
                                    {kScaleModeB, {4}}}};
  *result = operation;
  return AlsoReal(__func__, &operation->real, compute_type, scale_type);
}

int cublasLtMatrixLayoutCreate(void** result, int type, int64_t rows, int64_t columns, int64_t ld) {
  if (TypeName(type).empty() || rows < 1 || columns < 1 || ld < rows) {
    return Invalid("a matrix of ", rows, " x ", columns, " has type ", type, " and ld ", ld);
  }
  auto* layout = new Descriptor{{{kType, {4, type}},
                                 {kRows, {8, rows}},
                                 {kColumns, {8, columns}},
                                 {kLd, {8, ld}},
                                 {kBatchCount, {4, 1}},
                                 {kBatchStride, {8}}}};
  *result = layout;
  return AlsoReal(__func__, &layout->real, type, rows, columns, ld);
}

int cublasLtMatmulPreferenceCreate(void** result) {
  auto* preference = new Descriptor{{{kMostWorkspace, {8}}, {kSchemes, {4, 7}}}};
  for (int i = 0; i < 4; ++i) preference->attributes[kAlignA + i] = {4, 256};
  *result = preference;
  return AlsoReal(__func__, &preference->real);
}

#define UOPD_SET_AND_DESTROY(prefix)                                                      \
  int prefix##SetAttribute(void* descriptor, int name, const void* value, size_t bytes) { \
    return static_cast<Descriptor*>(descriptor)->Set(__func__, name, value, bytes);       \
  }                                                                                       \
  int prefix##Destroy(void* descriptor) {                                                 \
    return Descriptor::Destroy(__func__, static_cast<Descriptor*>(descriptor));           \
  }
UOPD_SET_AND_DESTROY(cublasLtMatmulDesc)
UOPD_SET_AND_DESTROY(cublasLtMatrixLayout)
UOPD_SET_AND_DESTROY(cublasLtMatmulPreference)

// The inexact algorithms come first, and each counts on all the alignment that it was promised.
// Outputs whose columns are not a multiple of 8 get other algorithms.
int cublasLtMatmulAlgoGetHeuristic(void* /*handle*/, const Descriptor* operation,
                                   const Descriptor* a, const Descriptor* b, const Descriptor* c,
                                   const Descriptor* d, const Descriptor* preference, int most,
                                   HeuristicResult* results, int* count) {
  const Product product = {*operation,
                           {*a, (*operation)[kTransA] == 1, nullptr},
                           {*b, (*operation)[kTransB] == 1, nullptr},
                           {*c, false, nullptr},
                           {*d, false, nullptr}};
  *count = 0;
  if (most < 1) return Invalid("no algorithm was asked for");
  if (const Status status = product.Validate(); status != kOk) return status;
  if (HasFault("declines")) return kUnsupported;
  const Algorithm all[] = {{1, 1024}, {4, 4096}, {2, 64 << 20}, {2, 5000}, {0, 0}};
  for (Algorithm algorithm : all) {
    if (*count == most || (algorithm.scheme & ~(*preference)[kSchemes]) != 0 ||
        algorithm.workspace_bytes > static_cast<uint64_t>((*preference)[kMostWorkspace])) {
      continue;
    }
    for (int i = 0; i < 4; ++i) algorithm.alignments[i] = (*preference)[kAlignA + i];
    algorithm.id = 2 * algorithm.scheme + (product.d.columns % 8 == 0);
    results[(*count)++] = {algorithm, algorithm.workspace_bytes};
  }
  return kOk;
}

int cublasLtMatmulAlgoConfigGetAttribute(const Algorithm* algorithm, int name, int32_t* value,
                                         size_t bytes, size_t* written) {
  if (name != 0 || bytes != 4)
    return Invalid("an algorithm has no attribute ", name, " of ", bytes, " bytes");
  *value = static_cast<int32_t>(algorithm->id);
  *written = bytes;
  return kOk;
}

int cublasLtMatmul(const int* handle, const Descriptor* operation, const void* alpha, const void* a,
                   const Descriptor* a_layout, const void* b, const Descriptor* b_layout,
                   const void* beta, const void* c, const Descriptor* c_layout, const void* d,
                   const Descriptor* d_layout, const Algorithm* algorithm, uint64_t workspace,
                   size_t workspace_bytes, void* stream) {
  const auto scalar = [&](const void* value) {
    return (*operation)[kScaleType] == 1 ? *static_cast<const double*>(value)
                                         : *static_cast<const float*>(value);
  };
  const Product product = {*operation,
                           {*a_layout, (*operation)[kTransA] == 1, a},
                           {*b_layout, (*operation)[kTransB] == 1, b},
                           {*c_layout, false, c},
                           {*d_layout, false, d},
                           scalar(alpha),
                           scalar(beta)};
  if (const Status status = product.Validate(); status != kOk) return status;
  if (HasFault("refuses")) return kUnsupported;
  if (algorithm->scheme != 0 && algorithm->scheme != 2)
    return Invalid("this algorithm rounds partial sums");
  if (workspace_bytes < algorithm->workspace_bytes) return Invalid("the workspace is too small");
  if (c == d && c_layout != d_layout) return Invalid("C is D, but has another descriptor");
  const uint64_t* alignment = algorithm->alignments;
  for (const Matrix* m : {&product.a, &product.b, &product.c, &product.d}) {
    const uint64_t second =
        m->array.address + (m->batch > 1 ? m->batch_stride * Array::BytesOf(m->array.type) : 0);
    if ((m->array.address | second) % *alignment++ != 0)
      return Invalid("a matrix is less aligned than was promised");
  }
  // NVIDIA's heuristic can choose a kernel that needs this, whatever the bias's address was then.
  if ((*operation)[kBias] % 16 != 0) return Invalid("the bias is not on a 16-byte boundary");
  const std::string description = product.Describe() + (algorithm->scheme == 0 ? " unsplit" : "");
  return QueueCall(*handle, stream, workspace, algorithm->workspace_bytes, description,
                   [product] { return product.Run(); })
             ? kOk
             : kFailed;
}

}  // extern "C"
}  // namespace uopd::emulator
