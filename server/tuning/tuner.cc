#include "server/tuning/tuner.h"

#include <glog/logging.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/backends/backends.h"
#include "engine/program/serialize.h"
#include "engine/program/status_macros.h"
#include "server/tuning/excerpt.h"

namespace uopd {
namespace {

constexpr absl::Duration kShortestSearch = absl::Milliseconds(750);
// How long the last search may run past the budget, to confirm its winner.
constexpr absl::Duration kOvertime = absl::Seconds(2);
constexpr absl::Duration kGiveWay = absl::Milliseconds(250);
constexpr absl::Duration kIdleRound = absl::Minutes(1);
constexpr absl::Duration kIdlePause = absl::Seconds(5);
constexpr absl::Duration kLongestIdlePause = absl::Minutes(10);
// A launch of fewer cycles is too short to time, and not worth tuning.
constexpr double kFewestCycles = 20'000;
constexpr int64_t kMostBufferBytes = 1 << 30;
constexpr int kFirstLookPairs = 3;
constexpr int kSecondLookPairs = 11;
constexpr int kRunsToConfirm = 4 * kSecondLookPairs;

// The fewest tasks that a candidate may have. A client with the worker's model of CPU may have more
// threads to keep busy, whereas a GPU's model fixes its size.
int64_t FewestTasks(const Kernel& default_kernel) {
  constexpr int64_t kPlenty = 512;
  return default_kernel.gpu ? 0 : std::min(default_kernel.tasks, kPlenty) / 2;
}

v1::Trial TrialOf(const Excerpt& excerpt, const Kernel& candidate, Look look) {
  v1::Trial trial;
  trial.set_reference(SerializeProgram(excerpt.program));
  trial.set_candidate(SerializeProgram(excerpt.With(candidate)));
  trial.set_subject(excerpt.subject);
  trial.set_first_look(look != Look::kValues);
  if (look == Look::kValues) return trial;
  trial.set_seconds(look == Look::kFirst ? 0.02 : 0.15);
  trial.set_fewest_pairs(look == Look::kFirst ? kFirstLookPairs : kSecondLookPairs);
  return trial;
}

}  // namespace

// The last program that was planned, since its other kernels tend to come next.
struct Tuner::Planned {
  Key key;
  CompileOptions options;
  EncodedPlan plan;  // With the default kernels in place.
  UOps asts;
};

Tuner::Tuner(ProgramSource& programs, Cache& cache, CompilerPool& compilers, Dispatcher& dispatcher,
             LocalWorkers& local_workers, Metrics& metrics)
    : programs_(programs),
      cache_(cache),
      compilers_(compilers),
      dispatcher_(dispatcher),
      local_workers_(local_workers) {
  metrics.AddCounter("kernels_tuned", "Kernels for which a faster form was found.", tuned_);
  metrics.AddCounter("candidates_rejected", "Candidates that were wrong, hung or crashed.",
                     rejected_);
}

bool Tuner::NeedsSearch(const HotKernel& hot, const std::string& model) {
  return hot.cycles >= kFewestCycles * hot.launches &&
         !programs_.winners().ProgressOf(hot.kernel.key, model).finished;
}

std::vector<WantedGpu> Tuner::ListWantedGpus(const std::vector<HotKernel>& kernels) {
  std::map<Key, std::string> models;  // By request.
  std::vector<WantedGpu> wanted;
  for (const HotKernel& hot : kernels) {
    if (!hot.kernel.gpu) continue;
    const auto [model, is_new] = models.try_emplace(hot.request->key);
    if (v1::CompileRequest request; is_new && request.ParseFromString(hot.request->bytes)) {
      model->second = request.device_model();
    }
    const absl::StatusOr<Target> target = ParseTarget(hot.request->target);
    if (!target.ok()) continue;
    WantedGpu gpu = {target->id(), model->second};
    if (std::ranges::count(wanted, gpu) == 0 && NeedsSearch(hot, gpu.model)) {
      wanted.push_back(std::move(gpu));
    }
  }
  return wanted;
}

absl::StatusOr<std::vector<Tuner::Task>> Tuner::ListTasks(const std::vector<HotKernel>& kernels) {
  std::set<std::pair<std::string, std::string>> kinds;
  for (const v1::Worker& worker : dispatcher_.ListWorkers()) {
    kinds.emplace(worker.target(), worker.device_model());
  }
  if (kinds.empty()) return absl::FailedPreconditionError("tuning needs a worker");
  std::vector<Task> tasks;
  for (const HotKernel& hot : kernels) {
    for (const auto& [target, model] : kinds) {
      if (target == hot.request->target && NeedsSearch(hot, model)) tasks.push_back({hot, model});
    }
  }
  return tasks;
}

absl::StatusOr<internal::CompilerReply> Tuner::RunStep(const internal::CompilerRequest& step,
                                                       GaveUp gave_up) {
  CompilerPool::Account account = {.may_use_express = false};
  for (; !gave_up(); absl::SleepFor(kGiveWay)) {
    if (!programs_.is_compiling()) return compilers_.Run(Phase::kTune, step, account, gave_up);
  }
  return GaveUpError();
}

absl::StatusOr<v1::TrialResult> Tuner::RunTrial(const Task& task, const v1::Trial& trial,
                                                GaveUp gave_up) {
  for (; !gave_up(); absl::SleepFor(kGiveWay)) {
    if (programs_.is_compiling()) continue;
    std::vector<v1::Worker> workers = dispatcher_.ListWorkers();
    std::ranges::sort(workers, {},
                      [](const v1::Worker& w) { return std::pair(w.sessions(), w.id()); });
    absl::Status refusal = absl::AbortedError("its worker is gone");
    for (const v1::Worker& worker : workers) {
      if (worker.target() != task.hot.request->target || worker.device_model() != task.model)
        continue;
      absl::StatusOr<v1::TrialResult> result = dispatcher_.RunTrial(worker.id(), trial, gave_up);
      if (result.ok() || absl::IsCancelled(result.status())) return result;
      if (!absl::IsUnavailable(refusal)) refusal = result.status();
    }
    if (!absl::IsUnavailable(refusal)) return refusal;
  }
  return GaveUpError();
}

absl::StatusOr<Tuner::Planned> Tuner::Plan(const History::Request& asked, GaveUp gave_up) {
  UOPD_ASSIGN_OR_RETURN(const GraphRequest request, GraphRequest::Parse(asked.bytes, {}));
  UOPD_ASSIGN_OR_RETURN(internal::CompilerReply reply,
                        RunStep(PlanRequest(request.graph(), request.options()), gave_up));
  Planned planned = {.key = request.key(), .options = request.options()};
  UOPD_ASSIGN_OR_RETURN(planned.plan, PlanFromReply(std::move(reply)));
  const std::optional<Entry> entry = cache_.disk().Read(asked.key);
  if (!entry) return absl::NotFoundError("its program has left the cache");
  UOPD_ASSIGN_OR_RETURN(planned.plan.program, DeserializeProgram(entry->payload));
  if (!std::ranges::equal(planned.plan.jobs, planned.plan.program.kernels, {}, &EncodedJob::key,
                          &Kernel::key)) {
    return absl::InternalError("the plan and the program differ in their kernels");
  }
  for (const EncodedJob& job : planned.plan.jobs) {
    UOPD_ASSIGN_OR_RETURN(planned.asts.emplace_back(), DecodeTrustedGraph(job.ast));
  }
  return planned;
}

absl::StatusOr<SearchResult> Tuner::Search(const Task& task, const SearchProgress& earlier,
                                           Planned& planned, Limits limits, GaveUp gave_up) {
  const Kernel& kernel = task.hot.kernel;
  if (planned.key != task.hot.request->key) {
    UOPD_ASSIGN_OR_RETURN(planned, Plan(*task.hot.request, gave_up));
  }
  const Program& whole = planned.plan.program;
  const auto job = std::ranges::find(planned.plan.jobs, kernel.key, &EncodedJob::key);
  const auto number = job - planned.plan.jobs.begin();
  const size_t launch =
      std::ranges::find(whole.launches, number, &Launch::kernel) - whole.launches.begin();
  if (launch == whole.launches.size()) return absl::InternalError("the plan lacks the kernel");
  const UOp& ast = planned.asts[number];
  const Excerpt alone = Alone(whole, planned.asts, launch);
  if (alone.bytes() > kMostBufferBytes || planned.options.allow_custom_code) {
    return SearchResult{.progress = {.finished = true}};
  }

  const auto neighbours =
      [&](const std::string& steps) -> absl::StatusOr<std::vector<std::string>> {
    UOPD_ASSIGN_OR_RETURN(const internal::CompilerReply reply,
                          RunStep(CandidatesRequest(*job, planned.options, steps), gave_up));
    const auto& candidates = reply.candidates().steps();
    return std::vector<std::string>(candidates.begin(), candidates.end());
  };
  const auto compile = [&](const std::string& steps) -> absl::StatusOr<Kernel> {
    UOPD_ASSIGN_OR_RETURN(const internal::CompilerReply reply,
                          RunStep(KernelRequest(*job, planned.options, steps), gave_up));
    return DeserializeKernel(reply.kernel());
  };
  const auto trial = [&](const Kernel& candidate, Look look) {
    // A worker with little room gets fewer of the neighbours.
    for (int64_t room = kMostBufferBytes;;) {
      const Excerpt excerpt =
          look == Look::kSecond ? AmongNeighbours(whole, planned.asts, launch, room) : alone;
      v1::Trial request = TrialOf(excerpt, candidate, look);
      request.set_integer_bound(IndexBound(ast));
      absl::StatusOr<v1::TrialResult> result = RunTrial(task, request, gave_up);
      if (!absl::IsResourceExhausted(result.status()) || excerpt.program.launches.size() == 1)
        return result;
      room = excerpt.bytes() / 2;
    }
  };
  const auto has_time = [&](double seconds_of_a_run) {
    return absl::Now() <
           std::min(limits.explore,
                    limits.confirm - kRunsToConfirm * absl::Seconds(seconds_of_a_run));
  };
  const std::string family = SimilarityLabel({kernel.key, ast});
  Winners& winners = programs_.winners();
  // One compiler stays free for requests.
  const int compiles_at_once = std::clamp(compilers_.processes() - 1, 1, 16);
  UOPD_ASSIGN_OR_RETURN(
      SearchResult result,
      SearchKernel(kernel, earlier, winners.StepsThatWon(family, task.model),
                   {neighbours, compile, compiles_at_once, trial, has_time, FewestTasks(kernel)}));
  if (result.winner) winners.Record(*result.winner, task.model, family, result.progress.best);
  return result;
}

absl::StatusOr<bool> Tuner::TuneKernel(const Task& task, Planned& planned, Limits limits,
                                       Report report, GaveUp gave_up) {
  const Kernel& kernel = task.hot.kernel;
  const SearchProgress earlier = programs_.winners().ProgressOf(kernel.key, task.model);
  if (earlier.finished) return false;
  UOPD_ASSIGN_OR_RETURN(const SearchResult result, Search(task, earlier, planned, limits, gave_up));
  programs_.winners().SaveProgress(kernel.key, task.model, result.progress);
  tuned_ += result.winner && earlier.best.empty();
  rejected_ += std::ssize(result.faults);
  for (const std::string& fault : result.faults) {
    LOG(WARNING) << "rejected " << kernel.name << " (" << kernel.key.Hex().substr(0, 16)
                 << ") with " << absl::CHexEscape(fault);
  }
  LOG_IF(INFO, result.winner) << "tuned " << kernel.name << " with " << result.progress.best;
  if (result.candidates > 0) {
    v1::TunedKernel tuned;
    tuned.set_key(std::string(kernel.key.bytes()));
    tuned.set_name(kernel.name);
    tuned.set_candidates(result.candidates);
    tuned.set_rejected(result.faults.size());
    tuned.set_seconds_before(result.seconds_before);
    tuned.set_seconds_after(result.seconds_after);
    tuned.set_steps(result.progress.best);
    tuned.set_device_model(task.model);
    report(tuned);
  }
  return !result.progress.finished;
}

absl::Status Tuner::Tune(absl::Duration budget, const std::optional<Key>& program, Report report,
                         GaveUp gave_up) {
  return TuneAll(budget, program, /*borrows_gpus=*/true, report, gave_up);
}

absl::Status Tuner::TuneAll(absl::Duration budget, const std::optional<Key>& program,
                            bool borrows_gpus, Report report, GaveUp caller_gave_up) {
  const absl::Time end = absl::Now() + budget;
  const auto gave_up = [&] {
    return stopping_.HasBeenNotified() || absl::Now() > end + kOvertime || caller_gave_up();
  };
  {
    ++callers_waiting_;
    const absl::Cleanup leave = [this] { --callers_waiting_; };
    for (; searching_.exchange(true); absl::SleepFor(kGaveUpPoll)) {
      if (gave_up()) return absl::AbortedError("another search is under way");
    }
  }
  const absl::Cleanup finish = [this] { searching_ = false; };
  History& history = programs_.history();
  const std::shared_ptr<History::Request> only = program ? history.Find(*program) : nullptr;
  if (program && only == nullptr) return absl::NotFoundError("no recent request has that key");
  const std::vector<HotKernel> kernels =
      HotKernels(program ? std::vector{only} : history.Requests(), cache_);
  BorrowedGpus gpus(local_workers_, dispatcher_);
  if (borrows_gpus) gpus.Borrow(ListWantedGpus(kernels), gave_up);
  UOPD_ASSIGN_OR_RETURN(std::vector<Task> tasks, ListTasks(kernels));
  absl::Status first_error;
  Planned planned;
  // Each round is for the searches that the last one cut short.
  for (absl::Duration shortest = kShortestSearch; !tasks.empty(); shortest *= 2) {
    double cycles_left = 0;
    for (const Task& task : tasks) cycles_left += task.hot.cycles;
    for (Task& task : std::exchange(tasks, {})) {
      const absl::Time now = absl::Now();
      if (now >= end) return first_error;
      const double share = task.hot.cycles / std::max(cycles_left, task.hot.cycles);
      cycles_left -= task.hot.cycles;
      const Limits limits = {std::min(end, now + std::max(shortest, (end - now) * share)),
                             end + kOvertime / 2};
      const absl::StatusOr<bool> has_more = TuneKernel(task, planned, limits, report, gave_up);
      if (absl::IsCancelled(has_more.status())) return first_error;
      if (!has_more.ok()) {
        first_error.Update({has_more.status().code(),
                            absl::StrCat(task.hot.kernel.name,
                                         " was not searched: ", has_more.status().message())});
      } else if (*has_more && absl::Now() >= limits.explore) {
        tasks.push_back(std::move(task));
      }
    }
  }
  return first_error;
}

void Tuner::TuneWhenIdle() {
  background_ = std::thread([this] {
    for (absl::Duration pause = kIdlePause; !stopping_.WaitForNotificationWithTimeout(pause);) {
      if (programs_.is_compiling() || dispatcher_.ListWorkers().empty()) continue;
      const absl::Status status = TuneAll(
          kIdleRound, std::nullopt, /*borrows_gpus=*/false, [](const v1::TunedKernel&) {},
          [this] { return callers_waiting_ > 0; });
      LOG_IF(WARNING, !status.ok()) << "tuning: " << absl::CHexEscape(status.message());
      pause = status.ok() ? kIdlePause : std::min(4 * pause, kLongestIdlePause);
    }
  });
}

void Tuner::Stop() {
  if (!stopping_.HasBeenNotified()) stopping_.Notify();
  if (background_.joinable()) background_.join();
}

}  // namespace uopd
