#ifndef UOPD_ENGINE_COMPILER_H_
#define UOPD_ENGINE_COMPILER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backends/backends.h"
#include "engine/backends/compile_options.h"
#include "engine/backends/listing.h"
#include "engine/ir/uop.h"
#include "engine/program/program.h"
#include "engine/schedule/pass_observer.h"

namespace uopd {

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
// Both are thread-safe and deterministic. `graph` is verified and canonical. If the caller moves
// it in, its memory is reused on the way.
absl::StatusOr<ProgramPlan> PlanProgram(UOp graph, const CompileOptions& options,
                                        const PassObserver& observer = {});
absl::StatusOr<Kernel> CompileKernel(const KernelJob& job, const CompileOptions& options,
                                     const Hints& steps = {});

// The distinct choices of steps (see kernel/steps.h) that tuning should try next to `around`, in
// the order that the cost model likes best. No steps means the defaults. Steps change only the
// speed and the order within reductions.
std::vector<Hints> CandidateSteps(const KernelJob& job, const CompileOptions& options,
                                  const Hints& around);

// Returns a label that kernels share if they differ only in sizes and constants. Tuning first tries
// the winners of kernels with the same label.
std::string SimilarityLabel(const KernelJob& job);

// What CompileKernel makes of a job, for people to read.
struct KernelDescription {
  std::string family;
  std::string emitter;
  Hints steps;
  Listings listings;  // The loops first.
};
absl::StatusOr<KernelDescription> DescribeKernel(const KernelJob& job,
                                                 const CompileOptions& options,
                                                 const Hints& steps = {});

// What can be read from a program's kernel without its graph.
absl::StatusOr<Listings> Disassemble(const Kernel& kernel, const TargetId& target);

// Verifies, canonicalizes, plans and compiles on this thread, with no cache.
absl::StatusOr<Program> Compile(const UOp& graph, const CompileOptions& options);

}  // namespace uopd

#endif  // UOPD_ENGINE_COMPILER_H_
