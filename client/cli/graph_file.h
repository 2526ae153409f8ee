#ifndef UOPD_CLIENT_CLI_GRAPH_FILE_H_
#define UOPD_CLIENT_CLI_GRAPH_FILE_H_

#include <string>

#include "absl/status/statusor.h"
#include "uopd/v1/graph.pb.h"

namespace uopd::cli {

// Reads binary, text or JSON protobuf, told apart by content and not by name. The text forms may
// be UTF-8 or UTF-16, with any line ends.
absl::StatusOr<v1::Graph> ReadGraphFile(const std::string& path);

}  // namespace uopd::cli

#endif  // UOPD_CLIENT_CLI_GRAPH_FILE_H_
