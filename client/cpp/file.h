#ifndef UOPD_CLIENT_CPP_FILE_H_
#define UOPD_CLIENT_CPP_FILE_H_

#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

// Reading and writing the files that users name. "-" is standard input or output, and every error
// starts with the path.

namespace uopd::client {

using ChunkSink = std::function<absl::Status(absl::string_view chunk)>;
// Passes some bytes, in order, to the sink, and stops at its first error.
using ChunkSource = std::function<absl::Status(const ChunkSink& sink)>;

// Both give INVALID_ARGUMENT for an empty file, since no input of a client may be empty. A chunk
// has at most 1 MiB.
absl::Status ReadFileInChunks(const std::string& path, const ChunkSink& sink);
absl::StatusOr<std::string> ReadFile(const std::string& path);

// A regular file is replaced whole, or left as it was if anything fails.
absl::Status WriteFile(const std::string& path, const ChunkSource& source);

// The same code, with "PATH: " before the message.
absl::Status AboutFile(absl::string_view path, const absl::Status& status);

}  // namespace uopd::client

#endif  // UOPD_CLIENT_CPP_FILE_H_
