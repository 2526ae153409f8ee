#include "engine/codegen/test_kernel.h"

#include <cstdlib>
#include <utility>

#include "engine/codegen/cpu.h"
#include "engine/ir/build_kernel.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/cpu_device.h"

namespace uopd {

Statement Do(UOps stores) { return {.stores = std::move(stores)}; }

Statement For(const UOp& range, std::vector<Statement> body) {
  return {.kind = Statement::Kind::kLoop, .control = range, .body = std::move(body)};
}

Statement When(const UOp& condition, std::vector<Statement> body) {
  return {.kind = Statement::Kind::kIf, .control = condition, .body = std::move(body)};
}

LoopNest Nest(std::vector<Statement> body, const UOp& task) {
  return {.name = "test",
          .task = task ? task : Range(1, -1, AxisType::kThread),
          .body = std::move(body),
          .task_cost = 100000};
}

UOp VariableAt(int slot, int64_t min, int64_t max) {
  return UOp::Make(Op::kDefineVar, dtypes::kIndex, {},
                   VarArg{.slot = slot, .min = min, .max = max});
}

std::vector<Target> CpuTargets() {
  std::vector<Target> targets;
  for (const char* name : {"x86-64", "x86-64-v3", "x86-64-v4", "aarch64"}) {
    targets.push_back(*ParseTarget(name));
  }
  return targets;
}

bool IsThorough() { return std::getenv("UOPD_TEST_THOROUGH") != nullptr; }

absl::Status CompileAndRun(const LoopNest& nest, const Target& target,
                           const std::vector<Region>& buffers,
                           const std::vector<int64_t>& variables) {
  UOPD_ASSIGN_OR_RETURN(Kernel kernel, GenerateCpuKernel(nest, target));
  if (!HostCanRun(target)) return absl::OkStatus();
  Program program = {.target = target, .kernels = {std::move(kernel)}, .launches = {{}}};
  Launch& launch = program.launches[0];
  for (const Region& buffer : buffers) {
    launch.buffers.push_back({.index = static_cast<int32_t>(program.parameters.size())});
    program.parameters.push_back(
        {.bytes = buffer.bytes, .dtype = "uint8", .read = true, .written = true, .alias_group = 1});
  }
  for (const int64_t value : variables) {
    launch.variables.push_back(static_cast<int32_t>(program.variables.size()));
    program.variables.push_back({value, value});
  }
  static Device* const device = OpenCpuDevice({.threads = 2}).release();
  UOPD_ASSIGN_OR_RETURN(const auto executable, device->Load(std::move(program)));
  return executable->Run(buffers, variables);
}

}  // namespace uopd
