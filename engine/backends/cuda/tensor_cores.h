#ifndef UOPD_ENGINE_BACKENDS_CUDA_TENSOR_CORES_H_
#define UOPD_ENGINE_BACKENDS_CUDA_TENSOR_CORES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backends/gpu/render/c_writer.h"
#include "engine/backends/gpu/target.h"
#include "engine/ir/arg.h"

// Warp-wide instructions, as PTX in CUDA C. Each returns the lanes of its result.

namespace uopd {

// The type of `b` differs from the tile's only among fp8 types. INVALID_ARGUMENT for a tile that
// the target's tensor cores do not have.
absl::StatusOr<std::vector<std::string>> WriteMma(CWriter& out, const GpuTarget& target,
                                                  const WmmaArg& tile, ScalarType b_type,
                                                  const CValue& a, const CValue& b,
                                                  const CValue& c);

std::vector<std::string> WriteLoadMatrices(CWriter& out, const CValue& address, bool transposed);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_TENSOR_CORES_H_
