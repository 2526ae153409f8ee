#include "server/compile/graph_request.h"

#include <google/protobuf/arena.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "cache/derived_key.h"
#include "engine/program/status_macros.h"
#include "proto/origins.h"

namespace uopd {
namespace {

namespace pb = google::protobuf;
using Wire = pb::internal::WireFormatLite;

constexpr size_t kMaxNameBytes = 256;

// Stops at damage, which the parser then reports.
void ForEachSubmessage(absl::string_view message, int field,
                       absl::FunctionRef<void(absl::string_view)> visit) {
  pb::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(message.data()),
                                 static_cast<int>(message.size()));
  while (const uint32_t tag = input.ReadTag()) {
    int size = 0;
    if (tag != Wire::MakeTag(field, Wire::WIRETYPE_LENGTH_DELIMITED)) {
      if (!Wire::SkipField(&input, tag)) return;
    } else if (input.ReadVarintSizeAsInt(&size) && input.Skip(size)) {
      visit(message.substr(input.CurrentPosition() - size, size));
    } else {
      return;
    }
  }
}

// A node of two bytes takes a hundred once parsed, so they are counted first.
int64_t CountNodes(absl::string_view request) {
  int64_t nodes = 0;
  ForEachSubmessage(request, v1::CompileRequest::kGraphFieldNumber, [&](absl::string_view graph) {
    ForEachSubmessage(graph, v1::Graph::kNodesFieldNumber, [&](absl::string_view) { ++nodes; });
  });
  return nodes;
}

// From the wire format, since only that means the same to every version.
Key PinKey(const GraphRequest& request, const v1::CompileRequest& message) {
  v1::CompileRequest essence;
  *essence.mutable_graph() = EncodeGraph(request.graph());
  *essence.mutable_options() = message.options();
  essence.set_target(request.options().target.name);
  return DerivedKey("job", Sha256(essence.SerializeAsString()), message.job());
}

}  // namespace

absl::StatusOr<GraphRequest> GraphRequest::Parse(absl::string_view bytes,
                                                 const GraphLimits& limits) {
  if (std::ssize(bytes) > 2 * limits.nodes && CountNodes(bytes) > limits.nodes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the graph has over ", limits.nodes, " nodes (--max_nodes)"));
  }
  pb::ArenaOptions blocks;
  blocks.start_block_size = 4 << 10;
  blocks.max_block_size = 64 << 10;
  pb::Arena arena(blocks);
  auto& message = *pb::Arena::CreateMessage<v1::CompileRequest>(&arena);
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return absl::InvalidArgumentError("the request is not a valid uopd.v1.CompileRequest");
  }
  if (message.job().size() > kMaxNameBytes || message.device_model().size() > kMaxNameBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a job and a device model have at most ", kMaxNameBytes, " bytes"));
  }
  GraphRequest request;
  request.options_.stable_sigmoid = message.options().stable_sigmoid();
  request.options_.tf32 = message.options().tf32();
  UOPD_ASSIGN_OR_RETURN(request.options_.target,
                        message.target().empty() ? HostTarget() : ParseTarget(message.target()));
  UOPD_ASSIGN_OR_RETURN(request.nodes_, DecodeNodes(message.graph(), limits));
  const UOp& graph = request.nodes_.back();
  // Only where it matters, so that daemons which differ in the flag share everything else.
  request.options_.allow_custom_code = graph.reaches(kCustomCode);
  UOPD_ASSIGN_OR_RETURN(request.canonical_, Canonicalize(graph));
  request.key_ = ProgramKey(request.canonical_.graph, request.options_);
  request.delivery_ = {.omit_program = message.omit_program(),
                       .device_model = message.device_model()};
  if (!message.job().empty()) request.delivery_.pin = PinKey(request, message);
  return request;
}

void GraphRequest::NameArguments(v1::Signature& signature) const {
  for (const auto& [slot, id] : canonical_.buffers) {
    if (slot < signature.parameters_size()) signature.mutable_parameters(slot)->set_buffer(id);
  }
  for (int i = 0; i < signature.variables_size() && i < std::ssize(canonical_.variables); ++i) {
    const CanonicalGraph::Variable& variable = canonical_.variables[i];
    signature.mutable_variables(i)->set_name(variable.name);
    if (variable.value) signature.mutable_variables(i)->set_value(*variable.value);
  }
}

UOps GraphRequest::CanonicalNodes() const {
  UOps canonical(nodes_.size());
  for (const auto& [node, numbers] : NodeNumbers(nodes_, graph())) {
    for (const uint32_t number : numbers) canonical[number] = node;
  }
  return canonical;
}

uint32_t GraphRequest::FirstNumberOf(const UOpSet& nodes) const {
  const UOps canonical = CanonicalNodes();
  const auto first =
      std::ranges::find_if(canonical, [&](const UOp& u) { return nodes.contains(u); });
  return first == canonical.end() ? 0 : static_cast<uint32_t>(first - canonical.begin());
}

Key GraphDigest(absl::string_view request) {
  absl::string_view graph;
  ForEachSubmessage(request, v1::CompileRequest::kGraphFieldNumber,
                    [&](absl::string_view bytes) { graph = bytes; });
  return Sha256(graph);
}

}  // namespace uopd
