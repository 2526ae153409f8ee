#ifndef UOPD_ENGINE_PROGRAM_LIBRARY_TEXT_H_
#define UOPD_ENGINE_PROGRAM_LIBRARY_TEXT_H_

#include <string>

#include "absl/strings/string_view.h"
#include "engine/program/library_call.h"

namespace uopd {

// "cuBLASLt" or "cuDNN".
absl::string_view LibraryName(const LibraryCall& call);

// A valid call for people to read: a line for its operation, and one for each tensor.
std::string PrintLibraryCall(const LibraryCall& call);

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_LIBRARY_TEXT_H_
