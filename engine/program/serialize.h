#ifndef UOPD_ENGINE_PROGRAM_SERIALIZE_H_
#define UOPD_ENGINE_PROGRAM_SERIALIZE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/program/program.h"

namespace uopd {

// A compact encoding that starts with a four-byte magic and a format version. Equal values give
// equal bytes. It has no checksum: whoever stores it adds one.
std::string SerializeProgram(const Program& program);
std::string SerializeKernel(const Kernel& kernel);

// Safe on any input. INVALID_ARGUMENT for bytes that are truncated, malformed or of another
// version, and for a program that fails ValidateProgram.
absl::StatusOr<Program> DeserializeProgram(absl::string_view bytes);
absl::StatusOr<Kernel> DeserializeKernel(absl::string_view bytes);

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_SERIALIZE_H_
