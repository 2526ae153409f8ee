#ifndef UOPD_SERVER_COMPILE_GRAPH_REQUEST_H_
#define UOPD_SERVER_COMPILE_GRAPH_REQUEST_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/compiler.h"
#include "engine/ir/canonical.h"
#include "engine/ir/traverse.h"
#include "proto/graph_codec.h"
#include "uopd/v1/daemon.pb.h"

namespace uopd {

// The parts of a request that are no part of its key.
struct Delivery {
  bool omit_program = false;
  // The key of the job's own copy of the program. No version of the compiler is part of it.
  std::optional<Key> pin;
  std::string device_model;
};

// A compile request that has been verified, made canonical and given its key.
class GraphRequest {
 public:
  // `bytes` is a serialized v1::CompileRequest. Fails as DecodeGraph does.
  static absl::StatusOr<GraphRequest> Parse(absl::string_view bytes, const GraphLimits& limits);

  const Key& key() const { return key_; }
  const UOp& graph() const { return canonical_.graph; }
  const CompileOptions& options() const { return options_; }
  const Delivery& delivery() const { return delivery_; }

  // Adds what the request knew of the arguments and its program does not.
  void NameArguments(v1::Signature& signature) const;

  // For each of the request's nodes, what it became in graph(). Null for one that is not used.
  UOps CanonicalNodes() const;

  // The number, in the request, of the first node that became one of these nodes of graph(). 0 if
  // there is none.
  uint32_t FirstNumberOf(const UOpSet& nodes) const;

 private:
  Key key_;
  UOps nodes_;  // As the request numbers them.
  CanonicalGraph canonical_;
  CompileOptions options_;
  Delivery delivery_;
};

// The SHA-256 of the bytes of the graph in a serialized v1::CompileRequest.
Key GraphDigest(absl::string_view request);

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_GRAPH_REQUEST_H_
