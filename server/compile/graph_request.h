#ifndef UOPD_SERVER_COMPILE_GRAPH_REQUEST_H_
#define UOPD_SERVER_COMPILE_GRAPH_REQUEST_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/compiler.h"
#include "engine/ir/canonical.h"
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

 private:
  Key key_;
  CanonicalGraph canonical_;
  CompileOptions options_;
  Delivery delivery_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_GRAPH_REQUEST_H_
