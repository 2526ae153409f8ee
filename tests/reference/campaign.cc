#include "tests/reference/campaign.h"

#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <new>

#include "absl/strings/str_cat.h"
#include "tests/reference/random_graph.h"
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

absl::Status CompareInTime(const Example& example, Tally* tally) {
  const itimerval limit = {.it_value = {.tv_sec = kCpuSecondsPerGraph}};
  setitimer(ITIMER_PROF, &limit, nullptr);
  return Compare(example, tally);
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

std::string Explain(Progress& progress, absl::Status failure) {
  const Example original = RandomExample(progress.seed);
  const Example smallest = ShrinkExample(original, [&](const Example& candidate) {
    const absl::Status status =
        InChild(progress, [&] { return CompareInTime(candidate, nullptr); });
    if (status.code() != failure.code()) return false;
    failure = status;
    return true;
  });
  return absl::StrCat("seed ", progress.seed, ": ", failure.ToString(), "\n", smallest.ToString());
}

}  // namespace

Tally RunCampaign(uint64_t first, uint64_t count,
                  absl::FunctionRef<bool(const std::string&)> report) {
  void* const shared =
      mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Progress& progress = *new (shared) Progress{.seed = first};
  for (; progress.seed < first + count; ++progress.seed) {
    const absl::Status status = InChild(progress, [&] {
      for (; progress.seed < first + count; ++progress.seed) {
        absl::Status outcome = CompareInTime(RandomExample(progress.seed), &progress.tally);
        if (!outcome.ok()) return outcome;
      }
      return absl::OkStatus();
    });
    if (!status.ok() && !report(Explain(progress, status))) break;
  }
  const Tally tally = progress.tally;
  munmap(shared, sizeof(Progress));
  return tally;
}

}  // namespace uopd::reference
