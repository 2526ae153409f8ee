#include "server/tuning/search.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr size_t kBeamWidth = 2;
constexpr int kNeighboursTried = 12;
// Of the default kernel's time.
constexpr double kWorthHaving = 0.97;
constexpr double kShareToWin = 0.8;

struct Contender {
  std::string steps;
  Kernel kernel;
  double ratio = 1;
  bool expanded = false;
};

double Ratio(const v1::TrialResult& result) {
  return result.candidate_seconds() / result.reference_seconds();
}

class Search {
 public:
  Search(const Kernel& default_kernel, const SearchTools& tools) : tools_(tools) {
    codes_.emplace(default_kernel.code, default_kernel.tasks);
  }

  // False if it was no new kernel.
  absl::StatusOr<bool> Try(const std::string& steps) {
    if (!steps_.insert(steps).second) return false;
    absl::StatusOr<Kernel> kernel = tools_.compile(steps);
    if (absl::IsCancelled(kernel.status())) return kernel.status();
    if (!kernel.ok() || !codes_.emplace(kernel->code, kernel->tasks).second) return false;
    UOPD_ASSIGN_OR_RETURN(const v1::TrialResult trial, tools_.trial(*kernel, /*thorough=*/false));
    ++result_.candidates;
    if (!trial.fault().empty()) {
      ++result_.rejected;
      return true;
    }
    result_.seconds_before = result_.seconds_after = trial.reference_seconds();
    if (Ratio(trial) < kWorthHaving) {
      beam_.push_back({steps, *std::move(kernel), Ratio(trial)});
      std::ranges::sort(beam_, {}, &Contender::ratio);
      beam_.resize(std::min(beam_.size(), kBeamWidth));
    }
    return true;
  }

  absl::Status Explore() {
    for (std::string around; tools_.has_time();) {
      UOPD_ASSIGN_OR_RETURN(const std::vector<std::string> neighbours, tools_.neighbours(around));
      int tried = 0;
      for (const std::string& steps : neighbours) {
        if (tried == kNeighboursTried || !tools_.has_time()) break;
        UOPD_ASSIGN_OR_RETURN(const bool was_new, Try(steps));
        tried += was_new;
      }
      const auto next = std::ranges::find(beam_, false, &Contender::expanded);
      if (next == beam_.end()) break;
      next->expanded = true;
      around = next->steps;
    }
    return absl::OkStatus();
  }

  // The best of many timings is partly luck, so only a new timing counts.
  absl::StatusOr<SearchResult> Confirm() {
    double best = kWorthHaving;
    for (const Contender& contender : beam_) {
      UOPD_ASSIGN_OR_RETURN(const v1::TrialResult trial,
                            tools_.trial(contender.kernel, /*thorough=*/true));
      result_.rejected += !trial.fault().empty();
      if (!trial.fault().empty() || Ratio(trial) >= best || trial.share_won() < kShareToWin)
        continue;
      best = Ratio(trial);
      result_.seconds_before = trial.reference_seconds();
      result_.seconds_after = trial.candidate_seconds();
      result_.steps = contender.steps;
      result_.winner = contender.kernel;
    }
    return result_;
  }

 private:
  const SearchTools& tools_;
  absl::flat_hash_set<std::string> steps_;
  absl::flat_hash_set<std::pair<std::string, int64_t>> codes_;
  std::vector<Contender> beam_;  // The fastest first.
  SearchResult result_;
};

}  // namespace

absl::StatusOr<SearchResult> SearchKernel(const Kernel& default_kernel,
                                          const std::optional<std::string>& first_guess,
                                          const SearchTools& tools) {
  Search search(default_kernel, tools);
  if (first_guess) UOPD_RETURN_IF_ERROR(search.Try(*first_guess).status());
  UOPD_RETURN_IF_ERROR(search.Explore());
  return search.Confirm();
}

}  // namespace uopd
