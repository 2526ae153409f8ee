#ifndef UOPD_SERVER_TUNING_SEARCH_H_
#define UOPD_SERVER_TUNING_SEARCH_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/program/program.h"
#include "uopd/v1/worker_pool.pb.h"

namespace uopd {

// What a search needs of the compiler and of a worker. Steps are text; none means the defaults.
struct SearchTools {
  // The choices next to one, from the one that the cost model likes best.
  std::function<absl::StatusOr<std::vector<std::string>>(const std::string& steps)> neighbours;
  std::function<absl::StatusOr<Kernel>(const std::string& steps)> compile;
  // Against the default kernel. An error ends the search.
  std::function<absl::StatusOr<v1::TrialResult>(const Kernel& candidate, bool thorough)> trial;
  std::function<bool()> has_time;
};

struct SearchResult {
  int candidates = 0;
  int rejected = 0;
  double seconds_before = 0;
  double seconds_after = 0;
  std::string steps;
  std::optional<Kernel> winner;
};

// A beam search from the defaults, after `first_guess` if there is one. A winner has agreed with
// the default kernel twice, and was faster beyond noise on a second, longer timing.
absl::StatusOr<SearchResult> SearchKernel(const Kernel& default_kernel,
                                          const std::optional<std::string>& first_guess,
                                          const SearchTools& tools);

}  // namespace uopd

#endif  // UOPD_SERVER_TUNING_SEARCH_H_
