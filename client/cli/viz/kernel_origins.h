#ifndef UOPD_CLIENT_CLI_VIZ_KERNEL_ORIGINS_H_
#define UOPD_CLIENT_CLI_VIZ_KERNEL_ORIGINS_H_

#include "absl/status/status.h"
#include "client/cli/viz/story.h"
#include "uopd/v1/graph.pb.h"

namespace uopd::viz {

// Gives each kernel the origins of the nodes that it computes. `story` is of the compile of `graph`
// with `options`. Fails as CheckOrigins does.
absl::Status AddOrigins(const v1::Graph& graph, const CompileOptions& options, Story& story);

}  // namespace uopd::viz

#endif  // UOPD_CLIENT_CLI_VIZ_KERNEL_ORIGINS_H_
