#include "tests/reference/campaign.h"

#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <iostream>
#include <new>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "tests/reference/random_attention.h"
#include "tests/reference/random_graph.h"
#include "tests/reference/random_rows.h"
#include "tests/reference/shrinker.h"

namespace uopd::reference {
namespace {

constexpr int kCpuSecondsPerGraph = 20;

// What a child leaves for its parent, even if it crashes.
struct Progress {
  Tally tally;
  uint64_t seed = 0;
  absl::StatusCode code = absl::StatusCode::kOk;
  char message[2048] = {};
};

absl::Status CompareInTime(Comparison compare, const Example& example, Tally* tally) {
  const itimerval limit = {.it_value = {.tv_sec = kCpuSecondsPerGraph}};
  setitimer(ITIMER_PROF, &limit, nullptr);
  return compare(example, tally);
}

Example ExampleOf(const Campaign& campaign, uint64_t seed) {
  Example example = campaign.generator(seed);
  if (campaign.devices == 1) return example;
  return SpreadOverDevices(std::move(example), campaign.devices, seed);
}

// ABORTED if the child dies.
absl::Status InChild(Progress& progress, absl::FunctionRef<absl::Status()> work) {
  const pid_t child = fork();
  if (child < 0) return absl::UnavailableError(absl::StrCat("fork: ", std::strerror(errno)));
  if (child == 0) {
    const absl::Status status = work();
    progress.code = status.code();
    progress.message[status.message().copy(progress.message, sizeof(progress.message) - 1)] = 0;
    _exit(0);
  }
  int outcome = 0;
  waitpid(child, &outcome, 0);
  if (WIFSIGNALED(outcome)) return absl::AbortedError(strsignal(WTERMSIG(outcome)));
  if (outcome != 0) return absl::AbortedError("the process exited");
  return {progress.code, progress.message};
}

std::string Explain(const Campaign& campaign, Comparison compare, Progress& progress,
                    absl::Status failure) {
  if (!campaign.shrink) return absl::StrCat("seed ", progress.seed, ": ", failure.ToString());
  const Example original = ExampleOf(campaign, progress.seed);
  const Example smallest = ShrinkExample(original, [&](const Example& candidate) {
    const absl::Status status =
        InChild(progress, [&] { return CompareInTime(compare, candidate, nullptr); });
    if (status.code() != failure.code()) return false;
    failure = status;
    return true;
  });
  return absl::StrCat("seed ", progress.seed, ": ", failure.ToString(), "\n", smallest.ToString());
}

}  // namespace

Example MixedExample(uint64_t seed) {
  constexpr uint64_t kPeriod = 50;
  if (seed % kPeriod == kPeriod - 1) return RandomAttention(seed / kPeriod);
  return seed % kPeriod == kPeriod - 2 ? RandomRows(seed / kPeriod) : RandomExample(seed);
}

Tally RunCampaign(const Campaign& campaign, Comparison compare,
                  absl::FunctionRef<bool(const std::string&)> report) {
  const uint64_t end = campaign.first + campaign.count;
  void* const shared =
      mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Progress& progress = *new (shared) Progress{.seed = campaign.first};
  for (; progress.seed < end; ++progress.seed) {
    const absl::Status status = InChild(progress, [&] {
      for (; progress.seed < end; ++progress.seed) {
        absl::Status outcome =
            CompareInTime(compare, ExampleOf(campaign, progress.seed), &progress.tally);
        if (!outcome.ok()) return outcome;
      }
      return absl::OkStatus();
    });
    if (!status.ok() && !report(Explain(campaign, compare, progress, status))) break;
  }
  const Tally tally = progress.tally;
  munmap(shared, sizeof(Progress));
  return tally;
}

std::string TakeFlag(std::vector<absl::string_view>& words, absl::string_view flag) {
  std::string value;
  std::erase_if(words, [&](absl::string_view word) {
    const bool matches = absl::ConsumePrefix(&word, flag);
    if (matches) value = std::string(word);
    return matches;
  });
  return value;
}

int CampaignMain(std::vector<absl::string_view> words, absl::string_view usage,
                 Comparison compare) {
  Campaign campaign = {.shrink = std::erase(words, "--no-shrink") == 0};
  int64_t max_failures = 10;
  const std::string spread = TakeFlag(words, "--spread=");
  const std::string only = TakeFlag(words, "--only=");
  if (only == "attention") campaign.generator = RandomAttention;
  if (only == "rows") campaign.generator = RandomRows;
  if ((!only.empty() && campaign.generator == MixedExample) ||
      (!spread.empty() && !absl::SimpleAtoi(spread, &campaign.devices)) || campaign.devices < 1 ||
      words.size() < 2 || words.size() > 3 || !absl::SimpleAtoi(words[0], &campaign.first) ||
      !absl::SimpleAtoi(words[1], &campaign.count) ||
      (words.size() == 3 && !absl::SimpleAtoi(words[2], &max_failures))) {
    std::cerr << "usage: " << usage
              << " [--only=attention|rows] [--spread=DEVICES] [--no-shrink]"
                 " FIRST_SEED COUNT [MAX_FAILURES]\n";
    return 2;
  }
  int64_t failures = 0;
  const Tally tally = RunCampaign(campaign, compare, [&](const std::string& failure) {
    std::cout << failure << "\n" << std::flush;
    return ++failures < max_failures;
  });
  std::cout << tally.graphs << " graphs agreed and " << failures << " failed: " << tally.programs
            << " programs (" << tally.threaded_programs << " threaded), " << tally.elements
            << " elements (" << tally.unspecified_elements << " unspecified)\n";
  return failures == 0 ? 0 : 1;
}

}  // namespace uopd::reference
