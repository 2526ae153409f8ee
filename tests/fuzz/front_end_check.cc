#include "tests/fuzz/front_end_check.h"

#include "engine/ir/canonical.h"
#include "engine/ir/print.h"
#include "engine/ir/verify.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/graph/inline_calls.h"
#include "engine/schedule/verify/tensor_graph.h"
#include "proto/graph_codec.h"

namespace uopd::reference {
namespace {

absl::StatusOr<UOp> Refusal(const absl::Status& status) {
  if (absl::IsInvalidArgument(status)) return UOp();
  return status;
}

}  // namespace

absl::StatusOr<UOp> CheckFrontEnd(const v1::Graph& message) {
  const absl::StatusOr<UOp> graph = DecodeGraph(message);
  if (!graph.ok()) return Refusal(graph.status());
  const auto broken = [&](const char* promise) {
    return absl::InternalError(promise + Tree(*graph));
  };
  if (Tree(*graph).empty()) return broken("it does not print");
  UOPD_ASSIGN_OR_RETURN(const UOp again, DecodeGraph(EncodeGraph(*graph)));
  if (again != *graph) return broken("it changes on the wire:\n");

  const absl::StatusOr<CanonicalGraph> canonical = Canonicalize(*graph);
  if (!canonical.ok()) return Refusal(canonical.status());
  UOPD_RETURN_IF_ERROR(VerifyGraph(canonical->graph, Stage::kTensor));
  UOPD_ASSIGN_OR_RETURN(const CanonicalGraph twice, Canonicalize(canonical->graph));
  if (twice.graph != canonical->graph) return broken("its canonical form has another:\n");

  const absl::StatusOr<UOp> inlined = InlineCalls(canonical->graph);
  if (!inlined.ok()) return Refusal(inlined.status());
  UOPD_RETURN_IF_ERROR(VerifyInlinedGraph(*inlined));
  return canonical->graph;
}

}  // namespace uopd::reference
