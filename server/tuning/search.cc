#include "server/tuning/search.h"

#include <algorithm>
#include <cmath>
#include <future>
#include <map>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/program/serialize.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr size_t kBeamWidth = 2;
// A winner takes at most this fraction of the default kernel's time, or of an earlier winner's.
constexpr double kWorthHaving = 0.98;
// A candidate within this fraction is explored further, since small gains may add up.
constexpr double kWorthFollowing = 0.99;

struct Contender {
  std::string steps;
  Kernel kernel;
  double ratio = 1;
  bool expanded = false;
};

double Ratio(const v1::TrialResult& result) {
  return result.candidate_seconds() / result.reference_seconds();
}

// A candidate that is no faster wins this many pairs in at most one trial of thirty.
bool IsBeyondNoise(const v1::TrialResult& trial) {
  const double pairs = std::max(trial.pairs(), 11U);
  return trial.share_won() >= 0.5 + 1.3 / std::sqrt(pairs) - 1 / pairs;
}

bool DelaysNeighbours(const v1::TrialResult& trial) {
  return trial.delay_seconds() > (trial.reference_seconds() - trial.candidate_seconds()) / 2;
}

// Equal for kernels that do the same on a device.
std::string WorkOf(const Kernel& kernel) {
  return SerializeKernel({.code = kernel.code, .tasks = kernel.tasks, .library = kernel.library});
}

class Search {
 public:
  Search(const Kernel& default_kernel, const SearchProgress& earlier, const SearchTools& tools)
      : tools_(tools), contenders_(1), result_{.progress = earlier} {
    codes_.insert(WorkOf(default_kernel));
    seen_.insert(earlier.lost.begin(), earlier.lost.end());
    seen_.insert("");
  }

  // False if time ran out first.
  absl::StatusOr<bool> Try(std::vector<std::string> choices, bool however_late = false) {
    std::erase_if(choices, [&](const std::string& steps) { return seen_.contains(steps); });
    const auto has_time = [&] { return however_late || tools_.has_time(result_.seconds_before); };
    for (absl::Span<const std::string> rest = choices; !rest.empty();) {
      if (!has_time()) return false;
      const auto batch = rest.subspan(0, tools_.compiles_at_once);
      rest.remove_prefix(batch.size());
      std::vector<std::future<absl::StatusOr<Kernel>>> kernels;
      for (const std::string& steps : batch) {
        kernels.push_back(std::async(std::launch::async, tools_.compile, steps));
      }
      for (const auto& kernel : kernels) kernel.wait();  // A compile would disturb a timing.
      for (size_t i = 0; i < batch.size(); ++i) {
        if (i > 0 && !has_time()) return false;
        UOPD_RETURN_IF_ERROR(TakeFirstLook(batch[i], kernels[i].get()));
      }
    }
    return true;
  }

  // False if time ran out first.
  absl::StatusOr<bool> Explore() {
    while (true) {
      const auto beam = absl::MakeSpan(contenders_).subspan(0, kBeamWidth);
      auto* const next = std::ranges::find(beam, false, &Contender::expanded);
      if (next == beam.end()) return true;
      if (!tools_.has_time(result_.seconds_before)) return false;
      next->expanded = true;
      UOPD_ASSIGN_OR_RETURN(std::vector<std::string> neighbours, tools_.neighbours(next->steps));
      UOPD_ASSIGN_OR_RETURN(const bool tried_all, Try(std::move(neighbours)));
      UOPD_RETURN_IF_ERROR(Try({AllGainsTogether()}, /*however_late=*/true).status());
      if (!tried_all) return false;
    }
  }

  // The best of many timings is partly luck, so only a new timing counts.
  absl::StatusOr<SearchResult> Confirm(bool explored) && {
    SearchProgress& progress = result_.progress;
    const std::string holder = progress.best;
    // The earlier winner is timed first, since the others must beat it.
    std::ranges::sort(contenders_, {},
                      [&](const auto& c) { return std::pair(c.steps != holder, c.ratio); });
    double to_beat = kWorthHaving;
    size_t sound = 0;
    for (const Contender& contender : contenders_) {
      if (contender.steps.empty()) continue;
      const bool is_holder = contender.steps == holder;
      if (sound == kBeamWidth || (!is_holder && contender.ratio >= to_beat)) break;
      UOPD_ASSIGN_OR_RETURN(const v1::TrialResult trial,
                            tools_.trial(contender.kernel, Look::kSecond));
      if (Rejects(contender.steps, trial)) continue;
      const bool is_faster =
          Ratio(trial) < to_beat && IsBeyondNoise(trial) && !DelaysNeighbours(trial);
      if (is_faster && !is_holder) {
        UOPD_ASSIGN_OR_RETURN(const v1::TrialResult values,
                              tools_.trial(contender.kernel, Look::kValues));
        if (Rejects(contender.steps, values)) continue;
      }
      ++sound;
      if (!is_faster && !is_holder) continue;
      to_beat = std::min(to_beat, Ratio(trial) * (is_holder ? kWorthHaving : 1));
      result_.seconds_before = trial.reference_seconds();
      result_.seconds_after = trial.candidate_seconds();
      progress.best = contender.steps;
      if (!is_holder) result_.winner = contender.kernel;
    }
    progress.finished = explored;
    progress.lost = {seen_.begin(), seen_.end()};
    progress.lost.erase(progress.best);
    progress.lost.erase("");
    return std::move(result_);
  }

 private:
  bool Rejects(const std::string& steps, const v1::TrialResult& trial) {
    if (!trial.fault().empty()) result_.faults.push_back(absl::StrCat(steps, ": ", trial.fault()));
    return !trial.fault().empty();
  }

  absl::Status TakeFirstLook(const std::string& steps, absl::StatusOr<Kernel> kernel) {
    // These errors say nothing about the steps, which a later search must try again.
    if (absl::IsCancelled(kernel.status()) || absl::IsUnavailable(kernel.status())) {
      return kernel.status();
    }
    seen_.insert(steps);
    if (!kernel.ok() || kernel->tasks < tools_.fewest_tasks ||
        !codes_.insert(WorkOf(*kernel)).second) {
      return absl::OkStatus();
    }
    UOPD_ASSIGN_OR_RETURN(const v1::TrialResult trial, tools_.trial(*kernel, Look::kFirst));
    ++result_.candidates;
    if (Rejects(steps, trial)) return absl::OkStatus();
    result_.seconds_before = result_.seconds_after = trial.reference_seconds();
    if (Ratio(trial) < kWorthFollowing || steps == result_.progress.best) {
      contenders_.push_back({steps, *std::move(kernel), Ratio(trial)});
      std::ranges::sort(contenders_, {}, &Contender::ratio);
    }
    return absl::OkStatus();
  }

  // Each step at its amount in the fastest contender that has it.
  std::string AllGainsTogether() const {
    std::map<absl::string_view, absl::string_view> amounts;
    for (const Contender& contender : contenders_) {
      for (const absl::string_view step : absl::StrSplit(contender.steps, ',', absl::SkipEmpty())) {
        amounts.emplace(step.substr(0, step.find('=')), step);
      }
    }
    return absl::StrJoin(amounts, ",", [](std::string* text, const auto& item) {
      absl::StrAppend(text, item.second);
    });
  }

  const SearchTools& tools_;
  absl::flat_hash_set<std::string> seen_;
  absl::flat_hash_set<std::string> codes_;
  std::vector<Contender> contenders_;  // The default and those that looked faster, fastest first.
  SearchResult result_;
};

}  // namespace

absl::StatusOr<SearchResult> SearchKernel(const Kernel& default_kernel,
                                          const SearchProgress& earlier,
                                          const std::optional<std::string>& first_guess,
                                          const SearchTools& tools) {
  Search search(default_kernel, earlier, tools);
  for (const std::string& steps : {earlier.best, first_guess.value_or("")}) {
    UOPD_RETURN_IF_ERROR(search.Try({steps}, /*however_late=*/true).status());
  }
  UOPD_ASSIGN_OR_RETURN(const bool explored, search.Explore());
  return std::move(search).Confirm(explored);
}

}  // namespace uopd
