#ifndef UOPD_SERVER_TUNING_SEARCH_H_
#define UOPD_SERVER_TUNING_SEARCH_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/program/program.h"
#include "server/compile/search_progress.h"
#include "uopd/v1/worker_pool.pb.h"

namespace uopd {

enum class Look : uint8_t {
  kFirst,   // A short timing of the kernel alone.
  kSecond,  // A long one, among the launches that surround it in its program.
  kValues,  // No timing that counts: a comparison of results.
};

// What a search needs of the compiler and of a worker. Steps are text; none means the defaults.
struct SearchTools {
  // The choices next to one, from the one that the cost model likes best.
  std::function<absl::StatusOr<std::vector<std::string>>(const std::string& steps)> neighbours;
  std::function<absl::StatusOr<Kernel>(const std::string& steps)> compile;
  int compiles_at_once = 1;
  // Against the default kernel. An error ends the search.
  std::function<absl::StatusOr<v1::TrialResult>(const Kernel& candidate, Look look)> trial;
  // Whether to try more candidates. Those that look good have yet to be confirmed.
  std::function<bool(double seconds_of_a_run)> has_time;
  int64_t fewest_tasks = 0;  // Of a candidate that is worth a trial.
};

struct SearchResult {
  int candidates = 0;
  std::vector<std::string> faults;  // For each that was rejected: its steps, and why.
  double seconds_before = 0;
  double seconds_after = 0;
  std::optional<Kernel> winner;  // If there is a new one.
  SearchProgress progress;
};

// A beam search that goes on from `earlier`, and tries `first_guess` early if there is one. A
// winner has agreed with the default kernel, and was faster beyond noise on a second timing,
// without costing its neighbours much of what it saved.
absl::StatusOr<SearchResult> SearchKernel(const Kernel& default_kernel,
                                          const SearchProgress& earlier,
                                          const std::optional<std::string>& first_guess,
                                          const SearchTools& tools);

}  // namespace uopd

#endif  // UOPD_SERVER_TUNING_SEARCH_H_
