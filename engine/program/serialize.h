#ifndef UOPD_ENGINE_PROGRAM_SERIALIZE_H_
#define UOPD_ENGINE_PROGRAM_SERIALIZE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/program/program.h"

// Programs and kernels as bytes. docs/protocol.md describes the encoding and how it grows.

namespace uopd {

// Equal values give equal bytes. There is no checksum: whoever stores the bytes adds one.
std::string SerializeProgram(const Program& program);
std::string SerializeKernel(const Kernel& kernel);

// These read the current format and every earlier one, and are safe on any input. INVALID_ARGUMENT
// for bytes that are truncated or malformed, that need a later version of uopd, or that fail
// ValidateProgram or ValidateKernel.
absl::StatusOr<Program> DeserializeProgram(absl::string_view bytes);
absl::StatusOr<Kernel> DeserializeKernel(absl::string_view bytes);

// Returns each kernel of a serialized program, as the bytes that SerializeKernel gave in the
// version that wrote the program. A key derived from a kernel's bytes can thus be found again after
// an upgrade.
absl::StatusOr<std::vector<std::string>> SerializedKernelsOf(absl::string_view program);

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_SERIALIZE_H_
