#include "tests/codegen/test_kernel.h"

#include <memory>
#include <utility>

#include "engine/backends/cpu/backend.h"
#include "engine/backends/cpu/targets.h"
#include "engine/ir/build_kernel.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/cpu/cpu_device.h"
#include "engine/runtime/cpu/host.h"
#include "engine/runtime/open_device.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

absl::Status RunOnGpu(Program program, const std::vector<Region>& buffers,
                      const std::vector<int64_t>& variables) {
  const char* name = program.target.device == DeviceKind::kCuda ? "cuda" : "opencl";
  UOPD_ASSIGN_OR_RETURN(const std::unique_ptr<Device> device, OpenDevice(name));
  UOPD_ASSIGN_OR_RETURN(const auto executable, device->Load(std::move(program)));
  const auto bytes_of = [&](size_t i) {
    return absl::MakeSpan(static_cast<char*>(buffers[i].data), buffers[i].bytes);
  };
  std::vector<std::unique_ptr<Allocation>> copies(buffers.size());
  std::vector<Region> regions;
  for (size_t i = 0; i < buffers.size(); ++i) {
    UOPD_ASSIGN_OR_RETURN(copies[i], device->Allocate(buffers[i].bytes));
    UOPD_RETURN_IF_ERROR(copies[i]->Write(0, {bytes_of(i).data(), bytes_of(i).size()}));
    regions.push_back(copies[i]->region());
  }
  UOPD_RETURN_IF_ERROR(executable->Run(regions, variables));
  for (size_t i = 0; i < buffers.size(); ++i) UOPD_RETURN_IF_ERROR(copies[i]->Read(0, bytes_of(i)));
  return absl::OkStatus();
}

void SkipForLackOf(const Target& target) {
  if (testing::Test::IsSkipped()) return;
  GTEST_SKIP() << "compiled, but this machine cannot run " << target.name;
}

}  // namespace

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

std::vector<Target> CpuTargets() { return CpuBackend().Targets(); }

int VectorBytes(const Target& cpu) { return cpu.As<CpuTarget>().vector_bytes; }

bool CanRun(const Target& target) {
  if (target.device == DeviceKind::kCuda) {
    const absl::StatusOr<std::unique_ptr<Device>> gpu = OpenDevice("cuda");
    return gpu.ok() && (*gpu)->target() == target.id();
  }
  return HostRuns(target.name) || target.device == DeviceKind::kOpenCl;
}

absl::Status CompileAndRun(const LoopNest& nest, const Target& target,
                           const std::vector<Region>& buffers,
                           const std::vector<int64_t>& variables) {
  UOPD_ASSIGN_OR_RETURN(Kernel kernel, Generate(nest, target));
  if (!CanRun(target)) {
    SkipForLackOf(target);
    return absl::OkStatus();
  }
  Program program = {.target = target.id(), .kernels = {std::move(kernel)}, .launches = {{}}};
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
  if (target.device != DeviceKind::kCpu) return RunOnGpu(std::move(program), buffers, variables);
  static Device* const device = OpenCpuDevice({.threads = 2}).release();
  UOPD_ASSIGN_OR_RETURN(const auto executable, device->Load(std::move(program)));
  return executable->Run(buffers, variables);
}

}  // namespace uopd
