#ifndef UOPD_SERVER_COMPILE_COMPILE_STEP_H_
#define UOPD_SERVER_COMPILE_COMPILE_STEP_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/compiler.h"
#include "uopd/internal/compiler.pb.h"

// The steps of a compile as requests, and the child process that answers them.

namespace uopd {

// With this as its first argument, the daemon's program is a compiler process. The second is the
// daemon's --nvrtc_dir.
inline constexpr char kCompilerProcessFlag[] = "--internal_compiler_process";
inline constexpr char kTraceRulesFlag[] = "--trace_rules";
inline constexpr char kVerifyFlag[] = "--verify";

// Answers requests on the socket to the parent until it closes.
[[noreturn]] void RunCompilerProcess(bool trace_rules, bool verify);

// A KernelJob whose graph is still serialized, since the daemon only passes it on.
struct EncodedJob {
  Key key;
  std::string ast;
};

// `program.kernels` holds a placeholder for each job.
struct EncodedPlan {
  Program program;
  std::vector<EncodedJob> jobs;
};

// Optimization steps are text, such as "lanes=8,tile_rows=4". Empty text means the defaults.
absl::StatusOr<Hints> StepsFromText(absl::string_view text);

// Requests for PlanProgram, CompileKernel and CandidateSteps, to give to CompilerPool::Run.
internal::CompilerRequest PlanRequest(const UOp& graph, const CompileOptions& options);
internal::CompilerRequest KernelRequest(const EncodedJob& job, const CompileOptions& options,
                                        const std::string& steps = "");
internal::CompilerRequest CandidatesRequest(const EncodedJob& job, const CompileOptions& options,
                                            const std::string& steps);

absl::StatusOr<EncodedPlan> PlanFromReply(internal::CompilerReply reply);

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_COMPILE_STEP_H_
