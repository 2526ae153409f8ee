#ifndef UOPD_ENGINE_PROGRAM_FORMAT1_H_
#define UOPD_ENGINE_PROGRAM_FORMAT1_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/program/program.h"

// Reads the programs and kernels that the first release stored in cache folders and archives.
// `body` is what follows the magic and the version. serialize.cc, the only caller, validates the
// result.

namespace uopd::format1 {

absl::StatusOr<Program> ReadProgram(absl::string_view body);
absl::StatusOr<Kernel> ReadKernel(absl::string_view body);

// Returns each kernel of a program as format 1 stored a kernel by itself, header included.
absl::StatusOr<std::vector<std::string>> SerializedKernelsOf(absl::string_view body);

}  // namespace uopd::format1

#endif  // UOPD_ENGINE_PROGRAM_FORMAT1_H_
