#ifndef UOPD_SERVER_COMPILE_PROGRAM_SOURCE_H_
#define UOPD_SERVER_COMPILE_PROGRAM_SOURCE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "cache/cache.h"
#include "cache/lru_map.h"
#include "server/compile/graph_request.h"
#include "server/compile/history.h"
#include "server/compile/program_builder.h"
#include "server/compile/winners.h"
#include "uopd/v1/daemon.pb.h"

namespace uopd {

v1::Signature SignatureOf(const Program& program);

// Answers requests for programs, from the cache or by building them. A hit waits for no compile.
// Thread-safe.
class ProgramSource {
 public:
  struct Options {
    GraphLimits limits;
    int max_queued_compiles = 0;
    std::string ledger_path;   // For the History.
    std::string device_model;  // For requests that name none.
  };

  ProgramSource(const Options& options, Cache& cache, CompilerPool& compilers, Metrics& metrics);

  // `bytes` is a serialized v1::CompileRequest.
  absl::Status Compile(absl::string_view bytes, absl::string_view request_id, GaveUp gave_up,
                       v1::CompileResponse& response);
  absl::Status GetProgram(absl::string_view key, v1::GetProgramResponse& response);
  absl::Status GetGraph(absl::string_view key, GaveUp gave_up, v1::GetGraphResponse& response);
  // Not counted as a hit.
  absl::StatusOr<Cached> FindProgram(absl::string_view key);

  bool is_compiling() const { return queued_ > 0; }
  History& history() { return history_; }
  Winners& winners() { return winners_; }

 private:
  // The whole answer to a request, less what the cache holds.
  struct Recalled {
    Key key;
    v1::Signature signature;
    Delivery delivery;
  };

  absl::StatusOr<GraphRequest> Parse(absl::string_view bytes, GaveUp gave_up);
  absl::StatusOr<Cached> Build(const GraphRequest& request, absl::string_view request_id,
                               GaveUp gave_up, Timeline& timeline, v1::CompileResponse& response);
  absl::StatusOr<std::shared_ptr<const v1::Signature>> Signature(const Key& key,
                                                                 const Cached& program);
  absl::Status Respond(const Recalled& recalled, const Cached& program, GaveUp gave_up,
                       v1::CompileResponse& response);
  // Null if no recent request's program has the kernel.
  std::shared_ptr<History::Request> LatestWithKernel(const Key& kernel);

  const Options options_;
  Cache& cache_;
  Metrics& metrics_;
  ProgramBuilder builder_;
  History history_;
  Winners winners_;
  OriginCounts program_counts_;
  // Parsing takes many times a request's size, so only a few large ones are parsed at once.
  absl::Mutex parse_mutex_;
  int spare_parses_;
  std::atomic<int64_t> queued_;
  std::atomic<int64_t> refusals_;
  std::atomic<int64_t> errors_;

  // By the digest of a request's bytes. The ranks of a job send the same, and those are not parsed.
  LruMap<std::shared_ptr<const Recalled>> recalled_;
  LruMap<std::shared_ptr<const v1::Signature>> signatures_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_PROGRAM_SOURCE_H_
