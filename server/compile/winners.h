#ifndef UOPD_SERVER_COMPILE_WINNERS_H_
#define UOPD_SERVER_COMPILE_WINNERS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cache/cache.h"
#include "cache/lru_map.h"
#include "engine/program/program.h"
#include "server/compile/search_progress.h"

namespace uopd {

// A program's bytes as they are served, and the key under which GetProgram returns them.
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

  // `family` is the kernel's SimilarityLabel.
  void Record(const Kernel& winner, absl::string_view model, absl::string_view family,
              absl::string_view steps);
  std::optional<std::string> StepsThatWon(absl::string_view family, absl::string_view model);
  // The steps that tuning chose for each kernel of a serialized program; empty for a default
  // kernel.
  absl::StatusOr<std::vector<std::string>> StepsOf(absl::string_view program);

  void SaveProgress(const Key& kernel, absl::string_view model, const SearchProgress& progress);
  SearchProgress ProgressOf(const Key& kernel, absl::string_view model);

  // Returns `plain` with the model's winners in place of the default kernels. With a `pin`, returns
  // the program that any daemon of the cluster first served for that pin.
  absl::StatusOr<Variant> Select(const Variant& plain, absl::string_view model,
                                 const std::optional<Key>& pin, GaveUp gave_up);

  // Touches or republishes recently used pins in the shared tier, which would otherwise evict them
  // (it does not see local hits) or may have lost them in a restart.
  void RefreshPins();

 private:
  // The version of a model's set of winners. `name` changes whenever the set may have changed, and
  // is empty while the model has no winners.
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
