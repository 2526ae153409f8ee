#ifndef UOPD_SERVER_COMPILE_PROGRAM_BUILDER_H_
#define UOPD_SERVER_COMPILE_PROGRAM_BUILDER_H_

#include <atomic>
#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "cache/cache.h"
#include "engine/compiler.h"
#include "server/compile/compile_step.h"
#include "server/compile/compiler_pool.h"
#include "server/compile/timeline.h"
#include "server/metrics/metrics.h"

namespace uopd {

// Counts what the cache gave, by tier.
class OriginCounts {
 public:
  // Lists NOUNs_compiled and NOUN_hits.
  OriginCounts(const std::string& noun, Metrics& metrics);
  void Count(Origin origin) { ++counts_[static_cast<int>(origin)]; }

 private:
  std::atomic<int64_t> counts_[static_cast<int>(Origin::kShared) + 1];
};

// Plans a program, and fills it with kernels from the cache or, in parallel, from the compilers.
// Thread-safe.
class ProgramBuilder {
 public:
  struct Built {
    std::string program;  // As SerializeProgram writes it.
    int kernels = 0;
    int kernels_compiled = 0;
  };

  ProgramBuilder(Cache& cache, CompilerPool& compilers, Metrics& metrics);

  // `graph` is verified and canonical. Builds with the same `client` count as one when compilers
  // are shared out.
  absl::StatusOr<Built> Build(const UOp& graph, const CompileOptions& options, uintptr_t client,
                              GaveUp gave_up, Timeline& timeline);

 private:
  absl::StatusOr<Cached> GetKernel(const EncodedJob& job, const CompileOptions& options,
                                   CompilerPool::Account& account, GaveUp gave_up);
  // Calls `work` on 0 to count - 1, on this thread and on as many others as can be spared.
  void InParallel(size_t count, absl::FunctionRef<void(size_t)> work);

  Cache& cache_;
  CompilerPool& compilers_;
  OriginCounts kernel_counts_;
  std::atomic<int> spare_threads_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_PROGRAM_BUILDER_H_
