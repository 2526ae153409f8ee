#ifndef UOPD_SERVER_COMPILE_WINNERS_H_
#define UOPD_SERVER_COMPILE_WINNERS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cache/cache.h"
#include "cache/lru_map.h"
#include "engine/program/program.h"
#include "server/compile/search_progress.h"

namespace uopd {

// A program's bytes as they are served, and the key that fetches just those.
struct Variant {
  Key key;
  Blob program;
};

// The kernels that tuning has found for each model of device, and the programs that have them in
// place of the defaults. All are entries of the cache, so they are shared, exported and evicted
// like any other; a program's own key always has the default kernels. Thread-safe.
class Winners {
 public:
  explicit Winners(Cache& cache);

  // `family` is the kernel's KernelFamily.
  void Record(const Kernel& winner, absl::string_view model, absl::string_view family,
              absl::string_view steps);
  std::optional<std::string> StepsThatWon(absl::string_view family, absl::string_view model);
  // Empty for a kernel that is no winner.
  std::string StepsOf(const Kernel& kernel);

  void SaveProgress(const Key& kernel, absl::string_view model, const SearchProgress& progress);
  SearchProgress ProgressOf(const Key& kernel, absl::string_view model);

  // The program with the model's winners. With a `pin`, whatever any daemon of the cluster first
  // gave for it.
  absl::StatusOr<Variant> Select(const Variant& plain, absl::string_view model,
                                 const std::optional<Key>& pin, GaveUp gave_up);

  // Keeps the latest pins in the shared tier, which sees no local hit and may have restarted.
  void RefreshPins();

 private:
  // Changes whenever a model's winners may have. Empty while it has none.
  struct Edition {
    std::string name;
    int64_t cache_changes = 0;
    absl::Time expiry;
  };

  std::string EditionOf(absl::string_view model, bool fresh);
  absl::StatusOr<Variant> WithWinners(const Variant& plain, absl::string_view model, bool fresh);

  Cache& cache_;
  LruMap<Edition> editions_;
  LruMap<Key> variants_;  // By program and edition.
  LruMap<Key> pins_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_WINNERS_H_
