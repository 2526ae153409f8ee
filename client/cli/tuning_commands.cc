#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "client/cli/commands.h"
#include "client/cli/report.h"
#include "engine/program/status_macros.h"
#include "proto/origins.h"

namespace uopd::cli {
namespace {

Record Describe(const v1::TunedKernel& kernel) {
  const double after = kernel.seconds_after();
  return {{"kernel", Cell::Text(kernel.name())},
          {"key", Cell::ShortKey(kernel.key())},
          {"candidates", Cell::Number(kernel.candidates())},
          {"rejected", Cell::Number(kernel.rejected())},
          {"before_ms", Cell::Decimal(1e3 * kernel.seconds_before(), 3)},
          {"after_ms", Cell::Decimal(1e3 * after, 3)},
          {"speedup", Cell::Decimal(after > 0 ? kernel.seconds_before() / after : 1, 2)},
          {"steps", Cell::Text(kernel.steps())},
          {"device_model", Cell::Text(kernel.device_model())}};
}

// What a search has reported so far. Thread-safe.
class Findings {
 public:
  // A search that goes on is reported again.
  void Add(v1::TunedKernel kernel) {
    const std::scoped_lock lock(mutex_);
    for (v1::TunedKernel& earlier : kernels_) {
      if (earlier.key() != kernel.key() || earlier.device_model() != kernel.device_model())
        continue;
      kernel.set_candidates(kernel.candidates() + earlier.candidates());
      kernel.set_rejected(kernel.rejected() + earlier.rejected());
      earlier = std::move(kernel);
      return;
    }
    kernels_.push_back(std::move(kernel));
  }

  std::vector<Record> Records() const {
    const std::scoped_lock lock(mutex_);
    std::vector<Record> records(kernels_.size());
    std::ranges::transform(kernels_, records.begin(), Describe);
    return records;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<v1::TunedKernel> kernels_;
};

std::atomic<bool> interrupted;

// Shows progress on a terminal until `done`. After Ctrl-C it prints the findings, whose winners the
// daemon keeps, and ends the process, which ends the search.
void Attend(absl::Duration budget, const Findings& findings, bool json,
            const absl::Notification& done) {
  constexpr int kWidth = 40;
  const bool has_terminal = isatty(STDERR_FILENO) != 0;
  const absl::Time start = absl::Now();
  do {
    if (!has_terminal) continue;
    const double share = std::min(1.0, absl::FDivDuration(absl::Now() - start, budget));
    absl::FPrintF(stderr, "\r[%-*s] %3.0f%%, %d kernels searched", kWidth,
                  std::string(static_cast<size_t>(share * kWidth), '#'), 100 * share,
                  findings.Records().size());
  } while (!done.WaitForNotificationWithTimeout(absl::Milliseconds(200)) && !interrupted);
  if (has_terminal) absl::FPrintF(stderr, "\r\033[K");
  if (!interrupted) return;
  PrintTable(findings.Records(), json);
  std::fflush(stdout);
  std::signal(SIGINT, SIG_DFL);
  std::raise(SIGINT);
}

}  // namespace

absl::Status Tune(const CommandLine& line) {
  const std::string text = line.Get("budget", "20s");
  absl::Duration budget;
  if ((!absl::ParseDuration(text, &budget) && !absl::ParseDuration(text + "s", &budget)) ||
      budget <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError("--budget is '" + text + "', not a time such as 20s or 5m");
  }
  UOPD_ASSIGN_OR_RETURN(const client::Client client, Connect(line));
  if (std::signal(SIGINT, [](int) { interrupted = true; }) == SIG_IGN) std::signal(SIGINT, SIG_IGN);
  Findings findings;
  absl::Notification done;
  std::thread attendant([&] { Attend(budget, findings, line.Has("json"), done); });
  const absl::Status status =
      client.Tune(budget, [&](const v1::TunedKernel& kernel) { findings.Add(kernel); });
  done.Notify();
  attendant.join();
  const std::vector<Record> records = findings.Records();
  if (status.ok() || !records.empty()) PrintTable(records, line.Has("json"));
  if (status.ok() && records.empty() && !line.Has("json")) {
    absl::PrintF(
        "No kernel was searched. Either no program has been asked for since the daemon started; "
        "or\n"
        "each kernel is done, is too short or has no worker for its target; or the budget ran out\n"
        "first, as it does while the workers run jobs.\n");
  }
  return status;
}

absl::Status Explain(const CommandLine& line) {
  UOPD_ASSIGN_OR_RETURN(const client::Client client, Connect(line));
  UOPD_ASSIGN_OR_RETURN(const v1::ExplainResponse response, client.Explain());
  const std::string wanted = line.operands().empty() ? "" : line.operands().front();
  std::vector<Record> records;
  for (const v1::Miss& miss : response.misses()) {
    const bool matches = absl::StartsWithIgnoreCase(absl::BytesToHexString(miss.key()), wanted);
    if (!matches && miss.request_id() != wanted) continue;
    const absl::Time time = absl::FromUnixSeconds(miss.unix_seconds());
    UOPD_RETURN_IF_ERROR(CheckOrigins(miss.origin()));
    const OriginText origin =
        miss.origin().runs().empty() ? OriginText() : TextOf(miss.origin(), miss.origin().runs(0));
    records.push_back(
        {{"time", Cell::Text(absl::FormatTime("%FT%TZ", time, absl::UTCTimeZone()))},
         {"key", Cell::ShortKey(miss.key())},
         {"nearest", Cell::ShortKey(miss.nearest_key())},
         {"request", Cell::Text(miss.request_id())},
         {"cause", Cell::Text(absl::AsciiStrToLower(v1::Miss::Cause_Name(miss.cause())))},
         {"detail", Cell::Text(miss.detail())},
         {"module", Cell::Text(origin.module)},
         {"op", Cell::Text(origin.op)},
         {"line", Cell::Text(origin.line)}});
  }
  if (records.empty() && !wanted.empty()) {
    return absl::NotFoundError("no recent miss has the key or request id " + wanted);
  }
  PrintTable(records, line.Has("json"));
  if (records.empty() && !line.Has("json")) absl::PrintF("Nothing has missed.\n");
  return absl::OkStatus();
}

}  // namespace uopd::cli
