#ifndef UOPD_SERVER_COMPILE_COMPILE_STEP_H_
#define UOPD_SERVER_COMPILE_COMPILE_STEP_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/compiler.h"
#include "server/process/frame.h"

// The parts of a compile as messages, and the process that answers them.

namespace uopd {

// With this as its first argument, the daemon's program is a compiler process.
inline constexpr char kCompilerProcessFlag[] = "--internal_compiler_process";
inline constexpr char kTraceRulesFlag[] = "--trace_rules";

// Answers steps on the socket to the parent until it closes.
[[noreturn]] void RunCompilerProcess(bool trace_rules);

// A KernelJob, with a graph that the daemon only passes on.
struct EncodedJob {
  Key key;
  std::string ast;
};

// `program.kernels` holds a placeholder for each job.
struct EncodedPlan {
  Program program;
  std::vector<EncodedJob> jobs;
};

Frame PlanStep(const UOp& graph, const CompileOptions& options);
absl::StatusOr<EncodedPlan> PlanFromAnswer(Frame answer);

// Optimization steps are text, such as "lanes=8,tile_rows=4". None means the defaults.
absl::StatusOr<Hints> StepsFromText(absl::string_view text);

Frame KernelStep(const EncodedJob& job, const CompileOptions& options,
                 const std::string& steps = "");
// As SerializeKernel writes it.
absl::StatusOr<std::string> KernelFromAnswer(Frame answer);

// Asks for CandidateSteps.
Frame NeighboursStep(const EncodedJob& job, const CompileOptions& options,
                     const std::string& steps);
absl::StatusOr<std::vector<std::string>> NeighboursFromAnswer(Frame answer);

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_COMPILE_STEP_H_
