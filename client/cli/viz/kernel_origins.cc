#include "client/cli/viz/kernel_origins.h"

#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/ir/canonical.h"
#include "engine/program/status_macros.h"
#include "engine/provenance.h"
#include "proto/graph_codec.h"
#include "proto/origins.h"

namespace uopd::viz {
namespace {

constexpr size_t kMostOriginsOfKernel = 256;

// `nodes` are numbers of the message's.
void ListOrigins(const v1::Origins& origins, const std::set<uint32_t>& nodes,
                 Story::KernelStory& kernel) {
  std::set<std::tuple<uint32_t, uint32_t, uint32_t, uint32_t, bool>> seen;
  for (const uint32_t node : nodes) {
    const v1::Origins::Run* run = RunFrom(origins, node);
    if (run == nullptr || run->first_node() > node) continue;
    if (!seen.emplace(run->module(), run->file(), run->line(), run->op(), run->backward()).second) {
      continue;
    }
    if (kernel.origins.size() < kMostOriginsOfKernel) {
      kernel.origins.push_back(TextOf(origins, *run));
    } else {
      ++kernel.more_origins;
    }
  }
}

}  // namespace

absl::Status AddOrigins(const v1::Graph& graph, const CompileOptions& options, Story& story) {
  UOPD_RETURN_IF_ERROR(CheckOrigins(graph.origins()));
  if (graph.origins().runs().empty()) return absl::OkStatus();
  UOPD_ASSIGN_OR_RETURN(const UOps nodes, DecodeNodes(graph));
  UOPD_ASSIGN_OR_RETURN(const CanonicalGraph canonical, Canonicalize(nodes.back()));
  UOPD_ASSIGN_OR_RETURN(const std::vector<UOps> tensors,
                        TensorsOfKernels(canonical.graph, options));
  auto numbers = NodeNumbers(nodes, canonical.graph);
  for (size_t i = 0; i < tensors.size(); ++i) {
    std::set<uint32_t> computed;
    std::set<uint32_t> viewed;
    for (const UOp& tensor : tensors[i]) {
      (tensor.is(ops::kMovement) ? viewed : computed)
          .insert(numbers[tensor].begin(), numbers[tensor].end());
    }
    // Views would bury the ops that take the time, so they stand only for a kernel that just
    // copies.
    ListOrigins(graph.origins(), computed, story.kernels[i]);
    if (story.kernels[i].origins.empty()) ListOrigins(graph.origins(), viewed, story.kernels[i]);
  }
  return absl::OkStatus();
}

}  // namespace uopd::viz
