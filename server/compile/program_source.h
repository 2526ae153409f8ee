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
#include "server/compile/origin_store.h"
#include "server/compile/program_builder.h"
#include "server/compile/request_flights.h"
#include "server/compile/winners.h"
#include "uopd/v1/daemon.pb.h"

namespace uopd {

v1::Signature SignatureOf(const Program& program);

struct Caller {
  absl::string_view request_id;
  uintptr_t connection;  // Compilers are shared fairly among these.
  GaveUp gave_up;
};

// An answer, whose large parts belong to the cache.
struct ServedProgram {
  Blob program;                 // Null if the request omits it.
  Blob signature;               // A serialized v1::Signature.
  v1::CompileResponse details;  // The other fields.
};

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

  // `bytes` is a serialized v1::CompileRequest. Callers who send the same at once share one decode.
  absl::StatusOr<ServedProgram> Compile(absl::string_view bytes, const Caller& caller);
  // Answers as Compile would for the bytes with that SHA-256. NOT_FOUND asks the caller to send
  // them, as RequestFlights describes.
  absl::StatusOr<ServedProgram> CompileByDigest(absl::string_view digest, GaveUp gave_up);
  absl::StatusOr<ServedProgram> GetProgram(absl::string_view key);
  // The graph has the origins that `owner` noted, and no others.
  absl::Status GetGraph(absl::string_view key, absl::string_view owner, GaveUp gave_up,
                        v1::GetGraphResponse& response);
  // Not counted as a hit.
  absl::StatusOr<Cached> FindProgram(absl::string_view key);

  bool is_compiling() const { return queued_ > 0; }
  History& history() { return history_; }
  OriginStore& origins() { return origins_; }
  Winners& winners() { return winners_; }

 private:
  // From memory alone, without waiting.
  std::optional<Resolution> RecallResident(const Key& digest);
  // From any tier of the cache, or NOT_FOUND.
  absl::StatusOr<Resolution> Recall(const Key& digest);
  // Decodes the request, and finds or builds its program. Says in `details` what a compile took.
  absl::StatusOr<Resolution> Decode(absl::string_view bytes, const Key& digest,
                                    const Caller& caller, v1::CompileResponse& details);
  absl::StatusOr<GraphRequest> Parse(absl::string_view bytes, GaveUp gave_up);
  absl::StatusOr<Cached> Build(const GraphRequest& request, const Caller& caller,
                               Timeline& timeline, v1::CompileResponse& details);
  // A serialized v1::Signature, without what only a request knows.
  absl::StatusOr<Blob> Signature(const Key& key, const Cached& program);
  absl::StatusOr<ServedProgram> Serve(const Resolution& resolution, GaveUp gave_up,
                                      v1::CompileResponse details = {});
  // Null if no recent request's program has the kernel.
  std::shared_ptr<History::Request> LatestWithKernel(const Key& kernel);

  const Options options_;
  Cache& cache_;
  Metrics& metrics_;
  ProgramBuilder builder_;
  History history_;
  OriginStore origins_;
  Winners winners_;
  OriginCounts program_counts_;
  // Parsing takes many times a request's size, so only a few large ones are parsed at once.
  absl::Mutex parse_mutex_;
  int spare_parses_;
  std::atomic<int64_t> queued_;
  std::atomic<int64_t> refusals_;
  std::atomic<int64_t> errors_;

  // By the SHA-256 of a request's bytes, as this daemon computed it. The ranks of a job all ask for
  // the same, which is then neither sent nor parsed again.
  LruMap<std::shared_ptr<const DecodedRequest>> decoded_;
  RequestFlights flights_;
  LruMap<Blob> signatures_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_PROGRAM_SOURCE_H_
