#ifndef UOPD_SERVER_COMPILE_HISTORY_H_
#define UOPD_SERVER_COMPILE_HISTORY_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cache/lru_map.h"
#include "server/compile/graph_request.h"
#include "server/compile/outline.h"
#include "uopd/v1/daemon.pb.h"

namespace uopd {

// The programs that were asked for lately, with their graphs and how often they ran, and why the
// latest misses missed. Nothing that the daemon serves depends on it. Thread-safe.
class History {
 public:
  struct Request {
    Key key;
    std::string target;
    std::string bytes;  // A v1::CompileRequest.
    uint64_t loose_skeleton = 0;
    Sketch sketch;
    std::atomic<int64_t> runs;
  };

  // `ledger_path` is a small file that says, across restarts, which compiler last saw a graph.
  explicit History(const std::string& ledger_path);
  History(const History&) = delete;
  History& operator=(const History&) = delete;
  ~History();

  // For a request that has just been compiled, and is not yet remembered.
  v1::Miss ExplainMiss(const GraphRequest& request, absl::string_view request_id);
  void Remember(const GraphRequest& request, absl::string_view bytes);
  // Notes a use of the program `key`, which was served as `variant`.
  void Touch(const Key& key, const Key& variant);

  // By a program's key or a variant's. Null if it is forgotten.
  std::shared_ptr<Request> Find(const Key& key);
  void CountRuns(absl::string_view key, uint64_t runs);

  // Lists among the misses the kernels of the program `key` that ran without their library.
  void NoteFallbacks(absl::string_view key,
                     const google::protobuf::RepeatedPtrField<std::string>& lines,
                     absl::string_view request_id);

  // The latest first.
  std::vector<std::shared_ptr<Request>> Requests() const { return requests_.Values(); }
  std::vector<v1::Miss> Misses() const;

 private:
  void List(v1::Miss& miss, absl::string_view key, absl::string_view request_id);
  v1::Miss CompareWithLedger(const GraphRequest& request) const;
  v1::Miss CompareWithNearest(const GraphRequest& request) const;
  // The latest few with that skeleton, or else the most similar one, if any is similar.
  std::vector<std::shared_ptr<Request>> Neighbours(const Key& skeleton, const Sketch& sketch) const;

  const int ledger_;  // Negative if it could not be opened.
  LruMap<std::shared_ptr<Request>> requests_;
  LruMap<Key> variants_;
  LruMap<std::vector<Key>> by_skeleton_;  // The latest few, latest first.

  mutable absl::Mutex mutex_;
  std::deque<v1::Miss> misses_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_HISTORY_H_
