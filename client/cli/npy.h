#ifndef UOPD_CLIENT_CLI_NPY_H_
#define UOPD_CLIENT_CLI_NPY_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/ir/dtype.h"

// NumPy's .npy files.

namespace uopd::cli {

struct Array {
  std::string kind;  // NumPy's code without a byte order, such as "f4".
  std::vector<int64_t> shape;
  std::string data;  // Row-major and little-endian.
};

// NumPy has no bfloat16 or fp8, and saves those of other libraries as raw bytes: "V2" and "V1".
std::string NpyKind(DType dtype);

// Such as "float32" for "f4".
std::string NpyKindName(const std::string& kind);

// Versions 1 to 3, in either element order and either byte order.
absl::StatusOr<Array> ReadNpy(const std::string& path);
absl::Status WriteNpy(const std::string& path, const Array& array);

// As Python writes a tuple.
std::string FormatShape(const std::vector<int64_t>& shape);

}  // namespace uopd::cli

#endif  // UOPD_CLIENT_CLI_NPY_H_
