#ifndef UOPD_ENGINE_RUNTIME_CPU_ARENA_POOL_H_
#define UOPD_ENGINE_RUNTIME_CPU_ARENA_POOL_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "engine/runtime/cpu/pages.h"

namespace uopd {

// Memory for runs in progress, kept between them. It holds as many arenas as there have been runs
// at one time, however many programs are loaded. Thread-safe with no lock, so a forked child cannot
// inherit a held one.
class ArenaPool {
 public:
  ArenaPool() = default;
  ~ArenaPool();

  // Returns an arena of at least `bytes`, with unspecified contents.
  absl::StatusOr<std::unique_ptr<Pages>> Take(int64_t bytes);
  void Return(std::unique_ptr<Pages> arena);

  // Frees the idle arenas that were made for a request of exactly `bytes`.
  void Discard(int64_t bytes);

 private:
  std::array<std::atomic<Pages*>, 32> idle_ = {};  // Owned; null where empty.
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CPU_ARENA_POOL_H_
