#ifndef UOPD_SERVER_COMPILE_ORIGIN_STORE_H_
#define UOPD_SERVER_COMPILE_ORIGIN_STORE_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "cache/lru_map.h"
#include "engine/program/key.h"
#include "uopd/v1/daemon.pb.h"

namespace uopd {

// The origins that were noted lately, in memory. They hold users' paths, so each is found only
// under the identity that noted it, its `owner`. Thread-safe.
class OriginStore {
 public:
  OriginStore();

  // Replaces the graph's origins, but not those of its earlier misses. Fails as CheckOrigins does.
  absl::Status Note(absl::string_view owner, const v1::NoteOriginsRequest& note);

  // These leave the message with no origins if the owner has noted none.
  void AddTo(absl::string_view owner, const Key& graph_digest, v1::Graph& graph);
  void AddTo(absl::string_view owner, v1::Miss& miss);

 private:
  void Put(const Key& key, const v1::Origins& origins);

  LruMap<std::shared_ptr<const std::string>> origins_;  // Serialized.
};

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_ORIGIN_STORE_H_
