#include "server/compile/compile_step.h"

#include <malloc.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/pattern/pattern_matcher.h"
#include "engine/program/serialize.h"
#include "engine/program/status_macros.h"
#include "proto/graph_codec.h"
#include "server/process/child_process.h"

namespace uopd {
namespace {

// A step's fields. One that ends before the key asks for a plan.
enum StepField : uint8_t { kTarget, kSwitches, kGraph, kKey, kSteps, kWantsNeighbours };
// An answer is a status code, then the message or the result. A plan goes on with a key and a graph
// for each job.
enum AnswerField : uint8_t { kCode, kBody, kFirstJob };

Frame Step(const CompileOptions& options, std::string graph) {
  // Stops compiling when the options gain a field that is not sent.
  const auto& [target, stable_sigmoid, allow_custom_code, tf32] = options;
  return {
      target.name, {char{stable_sigmoid}, char{allow_custom_code}, char{tf32}}, std::move(graph)};
}

absl::StatusOr<CompileOptions> OptionsOf(const Frame& step) {
  UOPD_ASSIGN_OR_RETURN(Target target, ParseTarget(step[kTarget]));
  const std::string& on = step[kSwitches];
  return CompileOptions{std::move(target), on[0] != 0, on[1] != 0, on[2] != 0};
}

std::string StepsToText(const Hints& steps) {
  return absl::StrJoin(steps, ",", [](std::string* text, const Hint& hint) {
    absl::StrAppend(text, hint.step, "=", hint.amount);
  });
}

std::string Code(absl::StatusCode code) { return {static_cast<char>(code)}; }

absl::Status StatusOf(const Frame& answer) {
  const auto code = static_cast<absl::StatusCode>(answer.at(kCode).at(0));
  return code == absl::StatusCode::kOk ? absl::OkStatus() : absl::Status(code, answer.at(kBody));
}

absl::StatusOr<Frame> AnswerPlan(const UOp& graph, const CompileOptions& options) {
  UOPD_ASSIGN_OR_RETURN(ProgramPlan plan, PlanProgram(graph, options));
  plan.program.kernels.assign(plan.jobs.size(), {.code = "?"});
  Frame answer = {Code(absl::StatusCode::kOk), SerializeProgram(plan.program)};
  for (const auto& [key, ast] : plan.jobs) {
    answer.emplace_back(key.bytes());
    answer.push_back(EncodeGraph(ast).SerializeAsString());
  }
  return answer;
}

absl::StatusOr<Frame> Answer(const Frame& step) {
  UOPD_ASSIGN_OR_RETURN(const CompileOptions options, OptionsOf(step));
  UOPD_ASSIGN_OR_RETURN(UOp graph, DecodeTrustedGraph(step[kGraph]));
  if (step.size() == kKey) return AnswerPlan(graph, options);
  UOPD_ASSIGN_OR_RETURN(const Key key, Key::FromBytes(step[kKey]));
  UOPD_ASSIGN_OR_RETURN(const Hints steps, StepsFromText(step[kSteps]));
  const KernelJob job = {key, std::move(graph)};
  if (step.size() > kWantsNeighbours) {
    Frame answer = {Code(absl::StatusCode::kOk)};
    for (const Hints& near : CandidateSteps(job, options, steps))
      answer.push_back(StepsToText(near));
    return answer;
  }
  UOPD_ASSIGN_OR_RETURN(const Kernel kernel, CompileKernel(job, options, steps));
  return Frame{Code(absl::StatusCode::kOk), SerializeKernel(kernel)};
}

// In one write, since other compiler processes share the log.
void LogRule(const std::string& line) { std::cerr << absl::Utf8SafeCHexEscape(line) + "\n"; }

pid_t parent_pid = 0;

// A step that runs away must not outlive a daemon that was killed.
void ExitIfOrphaned(int /*signal*/) {
  if (getppid() != parent_pid) std::_Exit(1);
  alarm(1);
}

}  // namespace

void RunCompilerProcess(bool trace_rules) {
  if (trace_rules) SetRuleTracer(LogRule);
  prctl(PR_SET_NAME, "uopd-compiler");
  std::ofstream("/proc/self/oom_score_adj")
      << 1000;                          // Short of memory, lose this and not the rest.
  mallopt(M_TRIM_THRESHOLD, 32 << 20);  // Each step would fault its heap in again.
  parent_pid = getppid();
  std::signal(SIGALRM, ExitIfOrphaned);
  const auto forever = [] { return absl::OkStatus(); };
  while (true) {
    AwaitFrame(ChildProcess::kChildSocket);
    const absl::StatusOr<Frame> step = ReadFrame(ChildProcess::kChildSocket, forever);
    if (!step.ok()) break;
    alarm(1);
    absl::StatusOr<Frame> answer = Answer(*step);
    alarm(0);
    if (!answer.ok()) {
      answer = Frame{Code(answer.status().code()), std::string(answer.status().message())};
    }
    if (!WriteFrame(ChildProcess::kChildSocket, *answer, forever).ok()) break;
  }
  std::_Exit(0);
}

Frame PlanStep(const UOp& graph, const CompileOptions& options) {
  return Step(options, EncodeGraph(graph).SerializeAsString());
}

absl::StatusOr<EncodedPlan> PlanFromAnswer(Frame answer) {
  UOPD_RETURN_IF_ERROR(StatusOf(answer));
  EncodedPlan plan;
  UOPD_ASSIGN_OR_RETURN(plan.program, DeserializeProgram(answer.at(kBody)));
  for (size_t i = kFirstJob; i + 1 < answer.size(); i += 2) {
    UOPD_ASSIGN_OR_RETURN(const Key key, Key::FromBytes(answer[i]));
    plan.jobs.push_back({key, std::move(answer[i + 1])});
  }
  return plan;
}

absl::StatusOr<Hints> StepsFromText(absl::string_view text) {
  Hints steps;
  for (const absl::string_view item : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(item, '=');
    if (!absl::SimpleAtoi(parts.second, &steps.emplace_back(Hint{parts.first}).amount)) {
      return absl::InvalidArgumentError(absl::StrCat("'", item, "' is not a step"));
    }
  }
  return steps;
}

Frame KernelStep(const EncodedJob& job, const CompileOptions& options, const std::string& steps) {
  Frame step = Step(options, job.ast);
  step.emplace_back(job.key.bytes());
  step.push_back(steps);
  return step;
}

Frame NeighboursStep(const EncodedJob& job, const CompileOptions& options,
                     const std::string& steps) {
  Frame step = KernelStep(job, options, steps);
  step.emplace_back();
  return step;
}

absl::StatusOr<std::vector<std::string>> NeighboursFromAnswer(Frame answer) {
  UOPD_RETURN_IF_ERROR(StatusOf(answer));
  answer.erase(answer.begin());
  return answer;
}

absl::StatusOr<std::string> KernelFromAnswer(Frame answer) {
  UOPD_RETURN_IF_ERROR(StatusOf(answer));
  return std::move(answer.at(kBody));
}

}  // namespace uopd
