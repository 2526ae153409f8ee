#include "server/tuning/tuner.h"

#include <glog/logging.h>

#include <algorithm>
#include <set>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "engine/ir/accessors.h"
#include "engine/ir/traverse.h"
#include "engine/program/serialize.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr absl::Duration kShortestSearch = absl::Milliseconds(750);
// What the last kernel may take beyond the budget, to confirm its winner.
constexpr absl::Duration kOvertime = absl::Seconds(2);
constexpr absl::Duration kGiveWay = absl::Milliseconds(250);
constexpr absl::Duration kIdleRound = absl::Minutes(1);
constexpr absl::Duration kIdlePause = absl::Seconds(5);
// Below this a launch is too short to time, and to matter.
constexpr double kFewestCycles = 20'000;
// A trial holds about six copies.
constexpr int64_t kMostBufferBytes = 256 << 20;

// A program that launches the kernel once, on buffers of its own. It lacks the kernel.
Program LoneLaunch(const UOp& ast, const Program& whole, const Launch& launch) {
  Program program = {.target = whole.target, .launches = {{}}};
  program.parameters.resize(launch.buffers.size());
  for (const UOp& u : Toposort(ast)) {
    if (!u.is({Op::kParam, Op::kRefparam}) || ParamSlot(u) >= std::ssize(launch.buffers)) continue;
    const DType type = u.dtype();
    program.parameters[ParamSlot(u)] = {.bytes = type.ptr_size() * type.bytes(),
                                        .dtype = std::string(ScalarTypeName(type.scalar())),
                                        .read = true,
                                        .written = true};
  }
  for (int32_t i = 0; i < std::ssize(launch.buffers); ++i) {
    program.launches[0].buffers.push_back({.index = i});
  }
  program.variables = whole.variables;
  program.launches[0].variables = launch.variables;
  return program;
}

std::string WithKernel(Program program, const Kernel& kernel) {
  program.kernels = {kernel};
  return SerializeProgram(program);
}

}  // namespace

// The last program that was planned, since its other kernels tend to come next.
struct Tuner::Planned {
  Key key;
  CompileOptions options;
  EncodedPlan plan;
};

Tuner::Tuner(ProgramSource& programs, Cache& cache, CompilerPool& compilers, Dispatcher& dispatcher,
             Metrics& metrics)
    : programs_(programs), cache_(cache), compilers_(compilers), dispatcher_(dispatcher) {
  metrics.AddCounter("kernels_tuned", "Kernels for which a faster form was found.", tuned_);
  metrics.AddCounter("candidates_rejected", "Candidates that were wrong, hung or crashed.",
                     rejected_);
}

absl::StatusOr<std::vector<Tuner::Task>> Tuner::ListTasks() {
  std::vector<v1::Worker> workers = dispatcher_.ListWorkers();
  std::ranges::sort(workers, {}, &v1::Worker::sessions);
  std::set<std::pair<std::string, std::string>> kinds;
  std::vector<v1::Worker> chosen;
  for (const v1::Worker& worker : workers) {
    if (worker.device() == "cpu" && kinds.emplace(worker.target(), worker.device_model()).second) {
      chosen.push_back(worker);
    }
  }
  if (chosen.empty()) return absl::FailedPreconditionError("tuning needs a CPU worker");
  std::vector<Task> tasks;
  for (const HotKernel& hot : HotKernels(programs_.history(), cache_)) {
    for (const v1::Worker& worker : chosen) {
      if (worker.target() == hot.request->target && hot.cycles >= kFewestCycles * hot.launches &&
          !programs_.winners().WasSearched(hot.kernel.key, worker.device_model())) {
        tasks.push_back({hot, worker});
      }
    }
  }
  return tasks;
}

absl::StatusOr<v1::TrialResult> Tuner::RunTrial(uint64_t worker, const v1::Trial& trial,
                                                GaveUp gave_up) {
  for (; !gave_up(); absl::SleepFor(kGiveWay)) {
    if (programs_.is_compiling()) continue;
    absl::StatusOr<v1::TrialResult> result = dispatcher_.RunTrial(worker, trial, gave_up);
    if (!absl::IsUnavailable(result.status())) return result;
  }
  return GaveUpError();
}

absl::StatusOr<SearchResult> Tuner::TuneKernel(const Task& task, Planned& planned, absl::Time end,
                                               GaveUp gave_up) {
  const auto run = [&](const Frame& step) { return compilers_.Run(Phase::kTune, step, gave_up); };
  const Kernel& kernel = task.hot.kernel;
  if (planned.key != task.hot.request->key) {
    UOPD_ASSIGN_OR_RETURN(const GraphRequest request,
                          GraphRequest::Parse(task.hot.request->bytes, {}));
    UOPD_ASSIGN_OR_RETURN(Frame answer, run(PlanStep(request.graph(), request.options())));
    UOPD_ASSIGN_OR_RETURN(planned.plan, PlanFromAnswer(std::move(answer)));
    planned.key = request.key();
    planned.options = request.options();
  }
  const EncodedPlan& plan = planned.plan;
  const auto job = std::ranges::find(plan.jobs, kernel.key, &EncodedJob::key);
  const auto launch =
      std::ranges::find(plan.program.launches, job - plan.jobs.begin(), &Launch::kernel);
  if (launch == plan.program.launches.end())
    return absl::InternalError("the plan lacks the kernel");
  UOPD_ASSIGN_OR_RETURN(const UOp ast, DecodeTrustedGraph(job->ast));
  const Program shell = LoneLaunch(ast, plan.program, *launch);
  int64_t bytes = 0;
  for (const Parameter& parameter : shell.parameters) bytes += parameter.bytes;
  if (bytes > kMostBufferBytes || planned.options.allow_custom_code) return SearchResult();

  const auto neighbours =
      [&](const std::string& steps) -> absl::StatusOr<std::vector<std::string>> {
    UOPD_ASSIGN_OR_RETURN(Frame answer, run(NeighboursStep(*job, planned.options, steps)));
    return NeighboursFromAnswer(std::move(answer));
  };
  const auto compile = [&](const std::string& steps) -> absl::StatusOr<Kernel> {
    UOPD_ASSIGN_OR_RETURN(Frame answer, run(KernelStep(*job, planned.options, steps)));
    UOPD_ASSIGN_OR_RETURN(const std::string compiled, KernelFromAnswer(std::move(answer)));
    return DeserializeKernel(compiled);
  };
  const auto trial = [&](const Kernel& candidate, bool thorough) {
    v1::Trial request;
    request.set_reference(WithKernel(shell, kernel));
    request.set_candidate(WithKernel(shell, candidate));
    request.set_seconds(thorough ? 0.15 : 0.02);
    request.set_fewest_pairs(thorough ? 11 : 3);
    return RunTrial(task.worker.id(), request, gave_up);
  };
  const std::string family = KernelFamily({kernel.key, ast});
  const std::string& model = task.worker.device_model();
  Winners& winners = programs_.winners();
  UOPD_ASSIGN_OR_RETURN(
      SearchResult result,
      SearchKernel(kernel, winners.StepsThatWon(family, model),
                   {neighbours, compile, trial, [&] { return absl::Now() < end; }}));
  if (result.winner) winners.Record(*result.winner, model, family, result.steps);
  return result;
}

absl::Status Tuner::Tune(absl::Duration budget, Report report, GaveUp caller_gave_up) {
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
  UOPD_ASSIGN_OR_RETURN(const std::vector<Task> tasks, ListTasks());
  double cycles_left = 0;
  for (const Task& task : tasks) cycles_left += task.hot.cycles;
  Planned planned;
  for (const Task& task : tasks) {
    const absl::Time now = absl::Now();
    if (now >= end) break;
    const double share = task.hot.cycles / std::max(cycles_left, task.hot.cycles);
    cycles_left -= task.hot.cycles;
    const absl::StatusOr<SearchResult> result =
        TuneKernel(task, planned,
                   std::min(end, now + std::max(kShortestSearch, (end - now) * share)), gave_up);
    if (absl::IsCancelled(result.status())) break;
    UOPD_RETURN_IF_ERROR(result.status());
    // A search that ran out of time before its first trial has shown nothing.
    if (result->candidates > 0 || absl::Now() - now < kShortestSearch) {
      programs_.winners().MarkSearched(task.hot.kernel.key, task.worker.device_model());
    }
    tuned_ += result->winner.has_value();
    rejected_ += result->rejected;
    if (result->candidates == 0) continue;
    v1::TunedKernel tuned;
    tuned.set_key(std::string(task.hot.kernel.key.bytes()));
    tuned.set_name(task.hot.kernel.name);
    tuned.set_candidates(result->candidates);
    tuned.set_rejected(result->rejected);
    tuned.set_seconds_before(result->seconds_before);
    tuned.set_seconds_after(result->seconds_after);
    tuned.set_steps(result->steps);
    report(tuned);
  }
  return absl::OkStatus();
}

void Tuner::TuneWhenIdle() {
  background_ = std::thread([this] {
    const auto log = [](const v1::TunedKernel& tuned) {
      LOG_IF(INFO, !tuned.steps().empty()) << "tuned " << tuned.name() << " with " << tuned.steps();
    };
    while (!stopping_.WaitForNotificationWithTimeout(kIdlePause)) {
      if (programs_.is_compiling()) continue;
      const absl::Status status = Tune(kIdleRound, log, [this] { return callers_waiting_ > 0; });
      LOG_IF(WARNING, absl::IsInternal(status)) << "tuning failed: " << status.message();
    }
  });
}

void Tuner::Stop() {
  if (!stopping_.HasBeenNotified()) stopping_.Notify();
  if (background_.joinable()) background_.join();
}

}  // namespace uopd
