#include "tests/kernels/job.h"

#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <random>

#include "engine/backends/cpu/targets.h"
#include "engine/compiler.h"
#include "engine/ir/canonical.h"
#include "engine/ir/shape.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/cpu/cpu_device.h"
#include "engine/runtime/cpu/host.h"
#include "engine/runtime/open_device.h"

namespace uopd {

namespace {

// The CUDA device is the emulator's.
Device& DeviceOf(DeviceKind kind) {
  static auto* const devices = new std::map<DeviceKind, std::unique_ptr<Device>>;
  std::unique_ptr<Device>& device = (*devices)[kind];
  const char* gpu = kind == DeviceKind::kCuda ? "cuda" : "opencl";
  if (!device) device = OpenDevice(kind == DeviceKind::kCpu ? "cpu" : gpu).value();
  return *device;
}

absl::StatusOr<Program> CompileWith(const UOp& graph, const CompileOptions& options,
                                    const Hints& steps) {
  if (steps.empty()) return Compile(graph, options);
  UOPD_ASSIGN_OR_RETURN(const CanonicalGraph canonical, Canonicalize(graph));
  UOPD_ASSIGN_OR_RETURN(ProgramPlan plan, PlanProgram(canonical.graph, options));
  for (const KernelJob& job : plan.jobs) {
    UOPD_ASSIGN_OR_RETURN(plan.program.kernels.emplace_back(), CompileKernel(job, options, steps));
  }
  return plan.program;
}

absl::Span<char> BytesOf(Floats& buffer) {
  return {reinterpret_cast<char*>(buffer.data()), buffer.size() * sizeof(float)};
}

}  // namespace

UOp Job::Input(const Ints& shape) {
  const auto slot = static_cast<int32_t>(buffers_.size());
  const int64_t size = std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  std::minstd_rand random(slot + 1);
  for (float& value : buffers_.emplace_back(size)) value = static_cast<float>(random() % 7) - 3;
  return Reshape(Param(slot, dtypes::kFloat32, size), shape);
}

size_t Job::Output(const UOp& value, const Ints& largest_shape) {
  const UOp whole = Input(ConstantShape(value.shape()).value_or(largest_shape));
  Effect(Assign(Shrink(whole, Ints(value.shape().size(), 0), value.shape()), value));
  return buffers_.size() - 1;
}

std::vector<std::string> Job::Run(const Target& target, const Ints& variables, int threads) {
  absl::StatusOr<Program> program =
      CompileWith(Sink(effects_), {.target = target, .tf32 = true}, steps_);
  EXPECT_EQ(program.status(), absl::OkStatus());
  if (!program.ok()) return {};
  const std::unique_ptr<Device> own = threads > 0 ? OpenCpuDevice({.threads = threads}) : nullptr;
  Device& device = own ? *own : DeviceOf(target.device);
  std::vector<std::unique_ptr<Allocation>> memory;
  std::vector<Region> regions;
  for (Floats& buffer : buffers_) {
    const absl::Span<char> bytes = BytesOf(buffer);
    memory.push_back(device.Allocate(static_cast<int64_t>(bytes.size())).value());
    EXPECT_EQ(memory.back()->Write(0, {bytes.data(), bytes.size()}), absl::OkStatus());
    regions.push_back(memory.back()->region());
  }
  EXPECT_EQ(device.Load(*program).value()->Run(regions, variables), absl::OkStatus());
  for (size_t i = 0; i < memory.size(); ++i)
    EXPECT_EQ(memory[i]->Read(0, BytesOf(buffers_[i])), absl::OkStatus());
  std::vector<std::string> names;
  for (const Launch& launch : program->launches)
    names.push_back(program->kernels[launch.kernel].name);
  return names;
}

Hints DefaultSteps(const UOp& assign, const Target& target) {
  const CompileOptions options = {.target = target};
  const ProgramPlan plan = PlanProgram(Sink({assign}), options).value();
  return DescribeKernel(plan.jobs.back(), options).value().steps;
}

Target HostPlannedAs(const char* name) {
  const Target other = ParseTarget(name).value();
  const auto& sizes = other.As<CpuTarget>();
  Target target = HostTarget();
  auto& host = std::any_cast<CpuTarget&>(target.facts);
  host.vector_bytes = sizes.vector_bytes;
  host.vector_registers = sizes.vector_registers;
  host.l1_bytes = sizes.l1_bytes;
  host.l2_bytes = sizes.l2_bytes;
  return target;
}

std::vector<Target> TargetsThatRunHere() {
  std::vector<Target> targets;
  for (const char* name : {"x86-64", "x86-64-v3", "x86-64-v4", "aarch64"}) {
    if (const Target target = ParseTarget(name).value(); HostRuns(name)) targets.push_back(target);
  }
  return targets;
}

}  // namespace uopd
