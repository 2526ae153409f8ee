#include "server/compile/origin_store.h"

#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "cache/derived_key.h"
#include "engine/program/status_macros.h"
#include "proto/origins.h"

namespace uopd {
namespace {

constexpr int64_t kStoreBytes = 16 << 20;
constexpr int64_t kItemOverhead = 256;

Key GraphKey(absl::string_view owner, const Key& digest) {
  return DerivedKey("graph origins", digest, owner);
}

Key MissKey(absl::string_view owner, const v1::Miss& miss) {
  return DerivedKey("miss origin", Sha256(miss.key() + miss.request_id()), owner);
}

// `run` with only the texts that it names.
v1::Origins Alone(const v1::Origins& origins, const v1::Origins::Run& run) {
  v1::Origins alone;
  const auto keep = [&](uint32_t text) {
    alone.add_texts(origins.texts(static_cast<int>(text)));
    return alone.texts_size() - 1;
  };
  v1::Origins::Run& kept = *alone.add_runs() = run;
  kept.set_module(keep(run.module()));
  kept.set_file(keep(run.file()));
  kept.set_op(keep(run.op()));
  return alone;
}

}  // namespace

OriginStore::OriginStore() : origins_(kStoreBytes) {}

void OriginStore::Put(const Key& key, const v1::Origins& origins) {
  auto bytes = std::make_shared<const std::string>(origins.SerializeAsString());
  const int64_t cost = std::ssize(*bytes) + kItemOverhead;
  origins_.Put(key, std::move(bytes), cost);
}

absl::Status OriginStore::Note(absl::string_view owner, const v1::NoteOriginsRequest& note) {
  const absl::StatusOr<Key> digest = Key::FromBytes(note.graph_digest());
  if (!digest.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("a digest has 32 bytes, not ", note.graph_digest().size()));
  }
  UOPD_RETURN_IF_ERROR(CheckOrigins(note.origins()));
  Put(GraphKey(owner, *digest), note.origins());
  const v1::Origins::Run* run = RunFrom(note.origins(), note.miss().node());
  if (run != nullptr && !note.miss().key().empty()) {
    Put(MissKey(owner, note.miss()), Alone(note.origins(), *run));
  }
  return absl::OkStatus();
}

void OriginStore::AddTo(absl::string_view owner, const Key& graph_digest, v1::Graph& graph) {
  graph.clear_origins();  // Any client may read a graph, whoever sent it.
  if (const auto bytes = origins_.Get(GraphKey(owner, graph_digest))) {
    graph.mutable_origins()->ParseFromString(**bytes);
  }
}

void OriginStore::AddTo(absl::string_view owner, v1::Miss& miss) {
  if (const auto bytes = origins_.Get(MissKey(owner, miss))) {
    miss.mutable_origin()->ParseFromString(**bytes);
  }
}

}  // namespace uopd
