#include "client/cli/viz/story.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/parameters.h"
#include "client/cli/viz/graphviz.h"
#include "engine/ir/canonical.h"
#include "engine/pattern/pattern_matcher.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/open_device.h"

namespace uopd::viz {
namespace {

using Clock = std::chrono::steady_clock;
using Rules = Story::Rules;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Collects the rules that fire while it lives.
class RuleLog {
 public:
  RuleLog() {
    SetRuleTracer([](const RuleFiring& firing) {
      Story::Firings& firings = Fired()[firing.rule.Label()];
      if (firings.count++ == 0) firings.example = firing.Change();
    });
  }
  RuleLog(const RuleLog&) = delete;
  RuleLog& operator=(const RuleLog&) = delete;
  ~RuleLog() { SetRuleTracer(nullptr); }

  // The rules that have fired since the last call.
  static Rules Take() { return std::exchange(Fired(), {}); }

 private:
  static Rules& Fired() {
    static auto* const fired = new Rules;
    return *fired;
  }
};

absl::StatusOr<std::vector<double>> LaunchSeconds(const Story& story) {
  constexpr int kRuns = 5;
  UOPD_ASSIGN_OR_RETURN(const std::unique_ptr<Device> device, OpenDeviceFor(story.program.target));
  UOPD_ASSIGN_OR_RETURN(const std::unique_ptr<Executable> executable, device->Load(story.program));
  std::vector<std::unique_ptr<Allocation>> buffers;
  std::vector<Region> regions;
  for (const Parameter& parameter : story.program.parameters) {
    UOPD_ASSIGN_OR_RETURN(buffers.emplace_back(), device->Allocate(parameter.bytes));
    regions.push_back(buffers.back()->region());
    if (!parameter.read) continue;
    const DType type(ScalarTypeFromName(parameter.dtype).value_or(ScalarType::kUInt8));
    UOPD_RETURN_IF_ERROR(buffers.back()->Write(
        0, cli::MakeUpInput({.dtype = type, .bytes = parameter.bytes}, regions.size())));
  }
  std::vector<double> best(story.program.launches.size(), HUGE_VAL);
  for (int run = 0; run < kRuns; ++run) {
    std::vector<LaunchTime> times;
    UOPD_RETURN_IF_ERROR(executable->Run(regions, story.variables, &times));
    for (size_t i = 0; i < best.size(); ++i) {
      best[i] = std::min(best[i], 1e-9 * static_cast<double>(times[i].nanoseconds));
    }
  }
  return best;
}

// Tracing and verifying slow the passes, so they are timed in a compile of their own.
absl::Status TimePasses(const UOp& graph, CompileOptions options, Story& story) {
  options.verify = false;
  size_t pass = 1;
  Clock::time_point start = Clock::now();
  const auto observer = [&](absl::string_view /*name*/, UOpSpan /*state*/) {
    story.passes[pass++].seconds = SecondsSince(start);
    start = Clock::now();
  };
  UOPD_ASSIGN_OR_RETURN(ProgramPlan plan, PlanProgram(graph, options, observer));
  story.program = std::move(plan.program);
  for (size_t i = 0; i < plan.jobs.size(); ++i) {
    start = Clock::now();
    UOPD_ASSIGN_OR_RETURN(story.program.kernels.emplace_back(),
                          CompileKernel(plan.jobs[i], options, story.kernels[i].tuned_steps));
    story.passes.back().seconds += story.kernels[i].compile_seconds = SecondsSince(start);
  }
  return absl::OkStatus();
}

absl::Status TracePasses(const UOp& graph, const CompileOptions& options,
                         const std::vector<Hints>& tuned_steps, Story& story) {
  const RuleLog log;
  Album album;
  const auto observer = [&](absl::string_view name, UOpSpan state) {
    Story::Pass& pass = story.passes.emplace_back(Story::Pass{std::string(name)});
    pass.rules = RuleLog::Take();
    for (const UOp& root : state) {
      for (int picture : album.Add(root)) pass.pictures.push_back(picture);
    }
  };
  observer("canonicalize", {graph});
  UOPD_ASSIGN_OR_RETURN(const ProgramPlan plan, PlanProgram(graph, options, observer));
  UOps asts;
  for (const KernelJob& job : plan.jobs) {
    Hints steps = tuned_steps.size() == plan.jobs.size() ? tuned_steps[asts.size()] : Hints();
    UOPD_ASSIGN_OR_RETURN(KernelDescription description, DescribeKernel(job, options, steps));
    story.kernels.push_back(
        {std::move(description), std::move(steps), album.Add(job.ast), RuleLog::Take()});
    asts.push_back(job.ast);
  }
  observer("compile_kernels", asts);
  for (const Story::KernelStory& kernel : story.kernels) {
    for (const auto& [label, firings] : kernel.rules) {
      const auto [total, is_new] = story.passes.back().rules.try_emplace(label, firings);
      if (!is_new) total->second.count += firings.count;
    }
  }
  story.pictures = std::move(album.pictures());
  return LayOut(story.pictures);
}

}  // namespace

absl::StatusOr<Story> WatchCompile(const UOp& graph, const CompileOptions& options,
                                   const std::vector<Hints>& tuned_steps) {
  const Clock::time_point start = Clock::now();
  UOPD_ASSIGN_OR_RETURN(const CanonicalGraph canonical, Canonicalize(graph));
  const double canonicalize_seconds = SecondsSince(start);
  Story story = {.key = ProgramKey(canonical.graph, options)};
  UOPD_RETURN_IF_ERROR(TracePasses(canonical.graph, options, tuned_steps, story));
  story.passes[0].seconds = canonicalize_seconds;
  UOPD_RETURN_IF_ERROR(TimePasses(canonical.graph, options, story));
  for (const CanonicalGraph::Variable& variable : canonical.variables) {
    story.notes.push_back(absl::StrCat("Variable v", story.variables.size(), " is ",
                                       variable.name.empty() ? "unnamed" : variable.name, ", ",
                                       variable.min, " to ", variable.max, "."));
    story.variables.push_back(variable.value.value_or(variable.max));
  }
  story.variables.resize(story.program.variables.size());
  return story;
}

absl::StatusOr<Story> StoryOfProgram(const Key& key, Program program) {
  Story story = {.key = key, .program = std::move(program)};
  story.notes.emplace_back(
      "The daemon has this program's code, but no longer its graph. For the passes, loops and "
      "steps, give uop viz the graph's file; UOPD_DUMP_GRAPHS saves those of a job.");
  for (const Variable& variable : story.program.variables) story.variables.push_back(variable.max);
  for (const Kernel& kernel : story.program.kernels) {
    UOPD_ASSIGN_OR_RETURN(story.kernels.emplace_back().description.listings,
                          Disassemble(kernel, story.program.target));
  }
  return story;
}

void TimeKernels(Story& story) {
  const absl::StatusOr<std::vector<double>> seconds = LaunchSeconds(story);
  if (!seconds.ok()) {
    story.notes.push_back(absl::StrCat("The kernels were not run: ", seconds.status().message()));
    return;
  }
  for (Story::KernelStory& kernel : story.kernels) kernel.run_seconds = 0;
  for (size_t i = 0; i < seconds->size(); ++i) {
    story.kernels[story.program.launches[i].kernel].run_seconds += (*seconds)[i];
  }
  story.notes.push_back(
      absl::StrCat("Run times are the best of five runs on this machine, with made-up inputs",
                   story.variables.empty() ? "" : " and the variables at ",
                   absl::StrJoin(story.variables, ", "), "."));
}

}  // namespace uopd::viz
