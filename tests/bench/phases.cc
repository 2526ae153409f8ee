// Compiles the graph on its standard input once, on one thread, and prints each phase's seconds as
// JSON. Lowering goes as far as instructions in order, which is all that comes before LLVM.
//
// Usage: phases TARGET < GRAPH

#include <chrono>
#include <iostream>
#include <utility>

#include "engine/backends/backend.h"
#include "engine/backends/cpu/targets.h"
#include "engine/backends/lower.h"
#include "engine/compiler.h"
#include "engine/ir/canonical.h"
#include "engine/kernel/kernel_ast.h"
#include "engine/loops/to_instructions.h"
#include "engine/program/status_macros.h"
#include "proto/graph_codec.h"

namespace uopd {
namespace {

class Stopwatch {
 public:
  // The seconds since the last lap.
  double Lap() {
    const auto before = std::exchange(last_, std::chrono::steady_clock::now());
    return std::chrono::duration<double>(last_ - before).count();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

absl::Status PrintPhases(absl::string_view target_name) {
  UOPD_ASSIGN_OR_RETURN(const Target target, ParseTarget(target_name));
  const auto* cpu = std::any_cast<CpuTarget>(&target.facts);
  if (cpu == nullptr) return absl::InvalidArgumentError("the target is not a CPU");
  v1::Graph wire;
  if (!wire.ParseFromIstream(&std::cin)) return absl::InvalidArgumentError("the input is no graph");

  const CompileOptions options = {.target = target, .stable_sigmoid = true, .verify = false};
  Stopwatch watch;
  UOPD_ASSIGN_OR_RETURN(const UOp graph, DecodeGraph(wire));
  UOPD_ASSIGN_OR_RETURN(const CanonicalGraph canonical, Canonicalize(graph));
  const double verify = watch.Lap();
  UOPD_ASSIGN_OR_RETURN(const ProgramPlan plan, PlanProgram(canonical.graph, options));
  const double schedule = watch.Lap();
  double lower = 0;
  double llvm = 0;
  for (const KernelJob& job : plan.jobs) {
    UOPD_ASSIGN_OR_RETURN(const LoweredKernel lowered,
                          LowerKernel(AnalyzedKernel(FromAst(job.ast)), options));
    lower += watch.Lap();
    UOPD_RETURN_IF_ERROR(ToInstructions(lowered.nest, cpu->native, options.verify).status());
    const double linearize = watch.Lap();
    UOPD_RETURN_IF_ERROR(
        target.backend->Generate(lowered.nest, options).status());  // It linearizes again.
    lower += linearize;
    llvm += watch.Lap() - linearize;
  }
  std::cout << std::fixed << R"({"verify": )" << verify << R"(, "schedule": )" << schedule
            << R"(, "lower": )" << lower << R"(, "LLVM": )" << llvm << "}\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace uopd

int main(int argc, char** argv) {
  const absl::Status status = argc == 2
                                  ? uopd::PrintPhases(argv[1])
                                  : absl::InvalidArgumentError("Usage: phases TARGET < GRAPH");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
