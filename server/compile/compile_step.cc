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
#include "server/process/descriptors.h"
#include "server/process/message_socket.h"

namespace uopd {
namespace {

using internal::CompilerReply;
using internal::CompilerRequest;

CompilerRequest RequestWith(const CompileOptions& options) {
  // This binding stops compiling when CompileOptions gains a field, which must then be sent too.
  // `verify` is not, since the daemon's flag sets it for a whole compiler process.
  const auto& [target, stable_sigmoid, allow_custom_code, tf32, verify] = options;
  CompilerRequest request;
  CompilerRequest::Options& sent = *request.mutable_options();
  sent.set_target(target.name);
  sent.set_stable_sigmoid(stable_sigmoid);
  sent.set_allow_custom_code(allow_custom_code);
  sent.set_tf32(tf32);
  return request;
}

absl::StatusOr<CompileOptions> OptionsOf(const CompilerRequest::Options& sent, bool verify) {
  UOPD_ASSIGN_OR_RETURN(auto target, ParseTarget(sent.target()));
  return CompileOptions{std::move(target), sent.stable_sigmoid(), sent.allow_custom_code(),
                        sent.tf32(), verify};
}

void SetJob(const EncodedJob& job, const std::string& steps, CompilerRequest::JobWithSteps& sent) {
  sent.mutable_job()->set_key(std::string(job.key.bytes()));
  sent.mutable_job()->set_ast(job.ast);
  sent.set_steps(steps);
}

absl::StatusOr<KernelJob> JobOf(const internal::Job& sent) {
  UOPD_ASSIGN_OR_RETURN(const Key key, Key::FromBytes(sent.key()));
  UOPD_ASSIGN_OR_RETURN(UOp ast, DecodeTrustedGraph(sent.ast()));
  return KernelJob{key, std::move(ast)};
}

std::string StepsToText(const Hints& steps) {
  return absl::StrJoin(steps, ",", [](std::string* text, const Hint& hint) {
    absl::StrAppend(text, hint.step, "=", hint.amount);
  });
}

absl::Status AnswerPlan(const std::string& encoded_graph, const CompileOptions& options,
                        CompilerReply::Plan& reply) {
  UOPD_ASSIGN_OR_RETURN(UOp graph, DecodeTrustedGraph(encoded_graph));
  UOPD_ASSIGN_OR_RETURN(ProgramPlan plan, PlanProgram(std::move(graph), options));
  plan.program.kernels.assign(plan.jobs.size(), {.code = "?"});
  reply.set_program(SerializeProgram(plan.program));
  for (const KernelJob& job : plan.jobs) {
    internal::Job& sent = *reply.add_jobs();
    sent.set_key(std::string(job.key.bytes()));
    sent.set_ast(SerializeGraph(job.ast));
  }
  return absl::OkStatus();
}

absl::Status AnswerKernel(const CompilerRequest::JobWithSteps& request,
                          const CompileOptions& options, std::string& reply) {
  UOPD_ASSIGN_OR_RETURN(const KernelJob job, JobOf(request.job()));
  UOPD_ASSIGN_OR_RETURN(const Hints steps, StepsFromText(request.steps()));
  UOPD_ASSIGN_OR_RETURN(const Kernel kernel, CompileKernel(job, options, steps));
  reply = SerializeKernel(kernel);
  return absl::OkStatus();
}

absl::Status AnswerCandidates(const CompilerRequest::JobWithSteps& request,
                              const CompileOptions& options, CompilerReply::Candidates& reply) {
  UOPD_ASSIGN_OR_RETURN(const KernelJob job, JobOf(request.job()));
  UOPD_ASSIGN_OR_RETURN(const Hints steps, StepsFromText(request.steps()));
  for (const Hints& near : CandidateSteps(job, options, steps)) reply.add_steps(StepsToText(near));
  return absl::OkStatus();
}

absl::Status Answer(const CompilerRequest& request, bool verify, CompilerReply& reply) {
  UOPD_ASSIGN_OR_RETURN(const CompileOptions options, OptionsOf(request.options(), verify));
  switch (request.kind_case()) {
    case CompilerRequest::kPlan:
      return AnswerPlan(request.plan(), options, *reply.mutable_plan());
    case CompilerRequest::kKernel:
      return AnswerKernel(request.kernel(), options, *reply.mutable_kernel());
    case CompilerRequest::kCandidates:
      return AnswerCandidates(request.candidates(), options, *reply.mutable_candidates());
    case CompilerRequest::KIND_NOT_SET:
      break;
  }
  return absl::InternalError("the compiler was sent an empty request");
}

// In one write, since other compiler processes share the log.
void LogRule(const RuleFiring& firing) {
  std::cerr << absl::Utf8SafeCHexEscape(firing.ToString()) + "\n";
}

pid_t parent_pid = 0;

// A step that runs away must not outlive a daemon that was killed.
void ExitIfOrphaned(int /*signal*/) {
  if (getppid() != parent_pid) std::_Exit(1);
  alarm(1);
}

}  // namespace

void RunCompilerProcess(bool trace_rules, bool verify) {
  CloseInheritedDescriptors(ChildProcess::kChildSocket);
  if (trace_rules) SetRuleTracer(LogRule);
  prctl(PR_SET_NAME, "uopd-compiler");
  // When memory runs out, the kernel should kill this process rather than the daemon or a job.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  // Keeps freed memory, which the next step would otherwise have to fault in again.
  // Setting the first threshold stops malloc from raising the second by itself.
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  // Merges small free blocks at once. Later, in a large graph, they would have left the caches.
  mallopt(M_MXFAST, 0);
  parent_pid = getppid();
  std::signal(SIGALRM, ExitIfOrphaned);
  const auto forever = [] { return absl::OkStatus(); };
  while (true) {
    AwaitMessage(ChildProcess::kChildSocket);
    CompilerRequest request;
    if (!ReadMessage(ChildProcess::kChildSocket, request, forever).ok()) break;
    CompilerReply reply;
    alarm(1);
    const absl::Status status = Answer(request, verify, reply);
    alarm(0);
    if (!status.ok()) {
      reply.mutable_error()->set_code(status.raw_code());
      reply.mutable_error()->set_message(std::string(status.message()));
    }
    if (!WriteMessage(ChildProcess::kChildSocket, reply, forever).ok()) break;
  }
  std::_Exit(0);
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

CompilerRequest PlanRequest(const UOp& graph, const CompileOptions& options) {
  CompilerRequest request = RequestWith(options);
  request.set_plan(SerializeGraph(graph));
  return request;
}

CompilerRequest KernelRequest(const EncodedJob& job, const CompileOptions& options,
                              const std::string& steps) {
  CompilerRequest request = RequestWith(options);
  SetJob(job, steps, *request.mutable_kernel());
  return request;
}

CompilerRequest CandidatesRequest(const EncodedJob& job, const CompileOptions& options,
                                  const std::string& steps) {
  CompilerRequest request = RequestWith(options);
  SetJob(job, steps, *request.mutable_candidates());
  return request;
}

absl::StatusOr<EncodedPlan> PlanFromReply(CompilerReply reply) {
  EncodedPlan plan;
  UOPD_ASSIGN_OR_RETURN(plan.program, DeserializeProgram(reply.plan().program()));
  for (internal::Job& job : *reply.mutable_plan()->mutable_jobs()) {
    UOPD_ASSIGN_OR_RETURN(const Key key, Key::FromBytes(job.key()));
    plan.jobs.push_back({key, std::move(*job.mutable_ast())});
  }
  return plan;
}

}  // namespace uopd
