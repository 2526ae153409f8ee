#include "engine/runtime/cpu/cpu_device.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "engine/program/status_macros.h"
#include "engine/program/task_parts.h"
#include "engine/program/validate.h"
#include "engine/runtime/argument_checker.h"
#include "engine/runtime/cpu/arena_pool.h"
#include "engine/runtime/cpu/available_cpus.h"
#include "engine/runtime/cpu/float_mode.h"
#include "engine/runtime/cpu/host.h"
#include "engine/runtime/cpu/interruption.h"
#include "engine/runtime/cpu/launch_observer.h"
#include "engine/runtime/cpu/pages.h"
#include "engine/runtime/cpu/thread_pool.h"
#include "engine/runtime/run_sizes.h"
#include "engine/runtime/transfer.h"

namespace uopd {
namespace {

class CpuAllocation final : public Allocation {
 public:
  static absl::StatusOr<std::unique_ptr<Allocation>> Make(int64_t bytes) {
    if (bytes < 0) return absl::InvalidArgumentError(absl::StrCat("cannot allocate ", bytes));
    auto allocation = std::make_unique<CpuAllocation>();
    if (bytes >= kMapFromBytes) {
      UOPD_ASSIGN_OR_RETURN(allocation->pages_, Pages::Map(bytes));
      allocation->region_ = {allocation->pages_.data(), bytes};
    } else {
      allocation->lines_.resize(RoundUpToCacheLine(bytes) / kCacheLineBytes);
      allocation->region_ = {allocation->lines_.data(), bytes};
    }
    return allocation;
  }

  Region region() const override { return region_; }

  absl::Status Write(int64_t offset, absl::string_view bytes) override {
    UOPD_RETURN_IF_ERROR(CheckTransfer(region_, offset, bytes.size()));
    std::ranges::copy(bytes, data() + offset);
    return absl::OkStatus();
  }

  absl::Status Read(int64_t offset, absl::Span<char> bytes) const override {
    UOPD_RETURN_IF_ERROR(CheckTransfer(region_, offset, bytes.size()));
    std::copy_n(data() + offset, bytes.size(), bytes.data());
    return absl::OkStatus();
  }

 private:
  // Smaller buffers come from the heap, where they are not rounded up to a huge page.
  static constexpr int64_t kMapFromBytes = 2 << 20;

  struct alignas(kCacheLineBytes) Line {
    char bytes[kCacheLineBytes];
  };

  char* data() const { return static_cast<char*>(region_.data); }

  Region region_;
  Pages pages_;
  std::vector<Line> lines_;
};

// Byte strings side by side in their own pages, each on a cache line boundary.
struct Section {
  Pages pages;
  std::vector<char*> starts;
};

absl::StatusOr<Section> MakeSection(const std::vector<std::string>& pieces) {
  int64_t bytes = 0;
  for (const std::string& piece : pieces) bytes += RoundUpToCacheLine(std::ssize(piece));
  Section section;
  UOPD_ASSIGN_OR_RETURN(section.pages, Pages::Map(bytes));
  char* next = section.pages.data();
  for (const std::string& piece : pieces) {
    section.starts.push_back(next);
    std::ranges::copy(piece, next);
    next += RoundUpToCacheLine(std::ssize(piece));
  }
  return section;
}

// What a device's programs share.
struct Resources {
  explicit Resources(const CpuOptions& options)
      : threads(options.threads > 0 ? options.threads : AvailableCpus(), options.team),
        interruptible(options.interruptible) {}

  ThreadPool threads;
  const bool interruptible;
  ArenaPool arenas;
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(std::shared_ptr<Resources> resources, Program program, std::vector<TaskRun> cuts,
                Section code, Section constants)
      : resources_(std::move(resources)),
        program_(std::move(program)),
        checker_(program_),
        packer_(program_),
        cuts_(std::move(cuts)),
        code_(std::move(code)),
        constants_(std::move(constants)) {
    for (const Kernel& kernel : program_.kernels) {
      scratch_bytes_ = std::max(scratch_bytes_, RoundUpToCacheLine(kernel.scratch_bytes));
    }
    for (const TaskRun& cut : cuts_) {
      needs_workers_ |=
          resources_->threads.ThreadsFor({.tasks = cut.count, .task_cost = cut.task_cost}) > 1;
    }
  }

  ~CpuExecutable() override { resources_->arenas.Discard(largest_workspace_); }

  const Program& program() const override { return program_; }

  absl::Status Run(absl::Span<const Region> buffers, absl::Span<const int64_t> variables,
                   std::vector<LaunchTime>* profile) const override {
    UOPD_RETURN_IF_ERROR(checker_.Check(buffers, variables));
    const RunLayout layout = packer_.For(variables);
    // A run's workspace is the calling thread's scratch and then the arena.
    const int64_t bytes = scratch_bytes_ + layout.arena_bytes;
    if (bytes > largest_workspace_) largest_workspace_ = bytes;
    UOPD_ASSIGN_OR_RETURN(std::unique_ptr<Pages> workspace, resources_->arenas.Take(bytes));
    const auto launches = [&] {
      return RunLaunches(layout.launches, buffers, variables, workspace->data(), profile);
    };
    absl::Status status = needs_workers_ ? resources_->threads.WithWorkers(launches) : launches();
    resources_->arenas.Return(std::move(workspace));
    return status;
  }

  absl::Status Interrupt() const override {
    return resources_->interruptible ? interruption_.Begin(code_.pages) : Executable::Interrupt();
  }
  absl::Status Resume() const override { return interruption_.End(code_.pages); }

 private:
  TaskRun CutFor(const Launch& launch, absl::Span<const int64_t> variables) const {
    const Kernel& kernel = program_.kernels[launch.kernel];
    if (kernel.needed_tasks.empty()) return cuts_[launch.kernel];
    return CutTasks(kernel, needs_workers_ ? resources_->threads.threads() : 1,
                    NeededTasks(program_, launch, variables));
  }

  char* Address(const BufferRef& ref, absl::Span<const Region> buffers, char* workspace) const {
    if (ref.space == BufferRef::Space::kArena) return workspace + scratch_bytes_ + ref.offset;
    if (ref.space == BufferRef::Space::kConstant) return constants_.starts[ref.index] + ref.offset;
    return static_cast<char*>(buffers[ref.index].data) + ref.offset;
  }

  absl::Status RunLaunches(absl::Span<const Launch> launches, absl::Span<const Region> buffers,
                           absl::Span<const int64_t> variables, char* workspace,
                           std::vector<LaunchTime>* profile) const {
    using Clock = std::chrono::steady_clock;
    const DefaultFloatMode float_mode;
    if (profile != nullptr) profile->clear();
    LaunchObserver* const observer = launch_observer;
    absl::InlinedVector<void*, 32> addresses;
    absl::InlinedVector<int64_t, 8> values;
    for (const Launch& launch : launches) {
      addresses.resize(launch.buffers.size());
      std::ranges::transform(launch.buffers, addresses.begin(), [&](const BufferRef& ref) {
        return Address(ref, buffers, workspace);
      });
      values.resize(launch.variables.size());
      std::ranges::transform(launch.variables, values.begin(),
                             [&](int32_t index) { return variables[index]; });
      const Kernel& kernel = program_.kernels[launch.kernel];
      const TaskRun cut = CutFor(launch, variables);
      const KernelTasks call = {.function = reinterpret_cast<CpuKernelFn>(
                                    code_.starts[launch.kernel] + kernel.entry_offset),
                                .buffers = addresses.data(),
                                .variables = values.data(),
                                .tasks = cut.count,
                                .task_cost = cut.task_cost,
                                .scratch_bytes = kernel.scratch_bytes,
                                .first_task = cut.first};
      if (observer != nullptr) observer->Begin(kernel);
      const Clock::time_point start = profile != nullptr ? Clock::now() : Clock::time_point();
      absl::Status status = resources_->interruptible
                                ? interruption_.Run(resources_->threads, call, workspace)
                                : resources_->threads.Run(call, workspace);
      if (observer != nullptr) observer->End();
      if (!status.ok()) return status;
      if (profile != nullptr) {
        profile->push_back({.nanoseconds = std::chrono::nanoseconds(Clock::now() - start).count(),
                            .threads = resources_->threads.ThreadsFor(call)});
      }
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<Resources> resources_;
  const Program program_;
  const ArgumentChecker checker_;
  const ArenaPacker packer_;
  const std::vector<TaskRun> cuts_;  // For each kernel, with all its tasks.
  const Section code_;
  const Section constants_;
  mutable Interruption interruption_;
  mutable std::atomic<int64_t> largest_workspace_ = 0;
  int64_t scratch_bytes_ = 0;
  bool needs_workers_ = false;
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(const CpuOptions& options)
      : resources_(std::make_shared<Resources>(options)) {}

  const TargetId& target() const override { return target_; }
  std::string model() const override { return CpuName(); }
  bool uses_host_memory() const override { return true; }

  absl::StatusOr<std::unique_ptr<Allocation>> Allocate(int64_t bytes) override {
    return CpuAllocation::Make(bytes);
  }

  absl::StatusOr<std::unique_ptr<Executable>> Load(Program program) override {
    UOPD_RETURN_IF_ERROR(ValidateProgram(program));
    if (!HostRuns(program.target.name)) {
      return absl::FailedPreconditionError(absl::StrCat("the program is for ", program.target.name,
                                                        ", but this CPU is ", target_.name));
    }
    std::vector<std::string> images;
    images.reserve(program.kernels.size());
    std::vector<TaskRun> cuts;
    for (Kernel& kernel : program.kernels) {
      if (kernel.gpu) {
        return absl::InvalidArgumentError(
            absl::StrCat("inconsistent program: kernel ", kernel.name, " is for a GPU"));
      }
      cuts.push_back(CutTasks(kernel, resources_->threads.threads()));
      images.push_back(std::exchange(kernel.code, {}));
    }
    UOPD_ASSIGN_OR_RETURN(Section code, MakeSection(images));
    UOPD_RETURN_IF_ERROR(code.pages.MakeExecutable());
    UOPD_ASSIGN_OR_RETURN(Section constants, MakeSection(std::exchange(program.constants, {})));
    UOPD_RETURN_IF_ERROR(constants.pages.MakeReadOnly());
    return std::make_unique<CpuExecutable>(resources_, std::move(program), std::move(cuts),
                                           std::move(code), std::move(constants));
  }

 private:
  const TargetId target_ = HostTargetId();
  const std::shared_ptr<Resources> resources_;
};

}  // namespace

std::unique_ptr<Device> OpenCpuDevice(const CpuOptions& options) {
  return std::make_unique<CpuDevice>(options);
}

}  // namespace uopd
