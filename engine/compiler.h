#ifndef UOPD_ENGINE_COMPILER_H_
#define UOPD_ENGINE_COMPILER_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/ir/uop.h"
#include "engine/program/program.h"
#include "engine/program/target.h"
#include "engine/schedule/pass_observer.h"

namespace uopd {

// Everything besides the graph that decides the code. Each field is part of every key.
struct CompileOptions {
  Target target;
  // Rewrites x * (1 / (1 + x)) as 1 - 1 / (1 + x), which stays finite when x overflows.
  bool stable_sigmoid = false;
  bool allow_custom_code = false;
  // Lets a GPU's tensor cores multiply float32 factors after rounding them to 11 bits.
  bool tf32 = false;
};

// The key of a verified graph in canonical form (see engine/ir/canonical.h).
Key ProgramKey(const UOp& graph, const CompileOptions& options);

// A kernel that is yet to be compiled.
struct KernelJob {
  Key key;
  UOp ast;
};

// A program that lacks only its code: `program.kernels` is empty, and its launches refer to `jobs`,
// which have distinct keys.
struct ProgramPlan {
  Program program;
  std::vector<KernelJob> jobs;
};

// The two halves of a compile, apart so that a caller can cache kernels and build them in parallel.
// Both are thread-safe and deterministic. `graph` is verified and canonical.
absl::StatusOr<ProgramPlan> PlanProgram(const UOp& graph, const CompileOptions& options,
                                        const PassObserver& observer = {});
absl::StatusOr<Kernel> CompileKernel(const KernelJob& job, const CompileOptions& options,
                                     const Hints& steps = {});

// For a search of a kernel's steps (see engine/optimize/steps.h), where no steps means the
// defaults. Steps change only the speed and the order within reductions. These are the distinct
// choices next to `around`, from the one that the cost model likes best.
std::vector<Hints> CandidateSteps(const KernelJob& job, const CompileOptions& options,
                                  const Hints& around);

// The same for kernels that differ only in their sizes and constants.
std::string KernelFamily(const KernelJob& job);

// What CompileKernel makes of a job, for people to read.
struct KernelDescription {
  Hints steps;
  std::vector<std::pair<std::string, std::string>> listings;  // Names and texts, the loops first.
};
absl::StatusOr<KernelDescription> DescribeKernel(const KernelJob& job,
                                                 const CompileOptions& options,
                                                 const Hints& steps = {});

// Verifies, canonicalizes, plans and compiles on this thread, with no cache.
absl::StatusOr<Program> Compile(const UOp& graph, const CompileOptions& options);

}  // namespace uopd

#endif  // UOPD_ENGINE_COMPILER_H_
