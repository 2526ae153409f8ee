#ifndef UOPD_PROTO_GRAPH_CODEC_H_
#define UOPD_PROTO_GRAPH_CODEC_H_

#include <cstdint>
#include <limits>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/ir/uop.h"
#include "uopd/v1/graph.pb.h"

namespace uopd {

// The ops whose memory accesses nothing can check.
inline constexpr OpSet kCustomCode = {Op::kCustom, Op::kCustomi, Op::kGetaddr};

// What a graph may hold, within what the IR itself allows.
struct GraphLimits {
  int64_t nodes = std::numeric_limits<int64_t>::max();
  int64_t rank = std::numeric_limits<int64_t>::max();
  int64_t buffer_bytes = std::numeric_limits<int64_t>::max();
  bool allow_custom_code = true;
};

// Returns the root of a verified graph, in which broadcasting has become Reshape and Expand. Safe
// on any input: INVALID_ARGUMENT for a malformed graph and RESOURCE_EXHAUSTED past a limit, with a
// message that starts "node N: " where one node is at fault.
absl::StatusOr<UOp> DecodeGraph(const v1::Graph& graph, const GraphLimits& limits = {});

// DecodeGraph, but returns what each of the message's nodes became. The last is the root.
absl::StatusOr<UOps> DecodeNodes(const v1::Graph& graph, const GraphLimits& limits = {});

// Any graph, at any stage of a compile. Only metadata is lost.
v1::Graph EncodeGraph(const UOp& root);

// EncodeGraph(root).SerializeAsString(), without the memory that the message takes.
std::string SerializeGraph(const UOp& root);

// The exact inverse of SerializeGraph. It checks next to nothing, so it is only for bytes that this
// same program wrote.
absl::StatusOr<UOp> DecodeTrustedGraph(absl::string_view bytes);

}  // namespace uopd

#endif  // UOPD_PROTO_GRAPH_CODEC_H_
