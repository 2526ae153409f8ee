#include "engine/runtime/cuda/cuda_device.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/program/cuda_architectures.h"
#include "engine/program/gpu_code.h"
#include "engine/program/status_macros.h"
#include "engine/program/validate.h"
#include "engine/runtime/argument_checker.h"
#include "engine/runtime/cuda/aligned_copies.h"
#include "engine/runtime/cuda/cuda_context.h"
#include "engine/runtime/cuda/cuda_replays.h"
#include "engine/runtime/cuda/libraries/cuda_libraries.h"
#include "engine/runtime/cuda/libraries/library_launches.h"
#include "engine/runtime/cuda/tensor_maps.h"
#include "engine/runtime/gpu_limits.h"
#include "engine/runtime/run_sizes.h"
#include "engine/runtime/transfer.h"

namespace uopd {
namespace {

uint64_t AddressOf(const Region& region) { return reinterpret_cast<uint64_t>(region.data); }

class CudaAllocation final : public Allocation {
 public:
  static absl::StatusOr<std::unique_ptr<Allocation>> Make(
      const std::shared_ptr<CudaContext>& context, int64_t bytes) {
    if (bytes < 0) return absl::InvalidArgumentError(absl::StrCat("cannot allocate ", bytes));
    auto allocation = std::make_unique<CudaAllocation>(context);
    UOPD_RETURN_IF_ERROR(context->With([&]() -> absl::Status {
      UOPD_ASSIGN_OR_RETURN(const uint64_t address, context->Allocate(bytes));
      allocation->region_ = {reinterpret_cast<void*>(address), bytes};
      UOPD_RETURN_IF_ERROR(
          UOPD_CUDA(context->driver(), cuMemsetD8Async, address, 0, bytes, context->stream()));
      // The caller may next use the memory on a stream of its own.
      return UOPD_CUDA(context->driver(), cuStreamSynchronize, context->stream());
    }));
    return allocation;
  }

  explicit CudaAllocation(std::shared_ptr<CudaContext> context) : context_(std::move(context)) {}

  ~CudaAllocation() override {
    context_->With([&] { return context_->Free(AddressOf(region_)); }).IgnoreError();
  }

  Region region() const override { return region_; }

  absl::Status Write(int64_t offset, absl::string_view bytes) override {
    UOPD_RETURN_IF_ERROR(CheckTransfer(region_, offset, bytes.size()));
    return context_->With([&] { return context_->Upload(AddressOf(region_) + offset, bytes); });
  }

  absl::Status Read(int64_t offset, absl::Span<char> bytes) const override {
    UOPD_RETURN_IF_ERROR(CheckTransfer(region_, offset, bytes.size()));
    return context_->With([&] { return context_->Download(AddressOf(region_) + offset, bytes); });
  }

 private:
  const std::shared_ptr<CudaContext> context_;
  Region region_;
};

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(std::shared_ptr<CudaContext> context, std::shared_ptr<CudaLibraries> libraries,
                 Program program, DeviceConstants constants)
      : context_(std::move(context)),
        driver_(context_->driver()),
        program_(std::move(program)),
        checker_(program_),
        packer_(program_),
        constants_(std::move(constants)),
        replays_(*context_),
        library_launches_(*context_, std::move(libraries), program_) {}

  ~CudaExecutable() override {
    const auto unload = [&] {
      absl::Status status = replays_.Clear();
      if (ran_on_other_streams_) status.Update(UOPD_CUDA(driver_, cuCtxSynchronize));
      library_launches_.Clear();
      for (void* event : events_) status.Update(UOPD_CUDA(driver_, cuEventDestroy, event));
      for (const LoadedKernel& kernel : kernels_) {
        if (kernel.module != nullptr)
          status.Update(UOPD_CUDA(driver_, cuModuleUnload, kernel.module));
      }
      return status;
    };
    context_->With(unload).IgnoreError();
  }

  absl::Status Load() {
    UOPD_RETURN_IF_ERROR(context_->With([&] { return library_launches_.Load(); }));
    program_.arena_bytes += library_launches_.workspace_bytes();
    for (size_t i = 0; i < program_.kernels.size(); ++i) {
      kernels_.push_back({program_.kernels[i].gpu.value()});
      // The code behind a library call may be PTX, which the driver takes long to compile.
      if (library_launches_.IsPlanned(i)) continue;
      UOPD_RETURN_IF_ERROR(context_->With([&] { return LoadKernel(i); }));
      program_.kernels[i].code = {};
    }
    return absl::OkStatus();
  }

  const Program& program() const override { return program_; }

  absl::Status Run(absl::Span<const Region> buffers, absl::Span<const int64_t> variables,
                   std::vector<LaunchTime>* profile) const override {
    UOPD_RETURN_IF_ERROR(checker_.Check(buffers, variables));
    const AlignedCopies copies(program_, buffers);
    return context_->With([&]() -> absl::Status {
      void* const stream = context_->stream();
      UOPD_ASSIGN_OR_RETURN(const uint64_t memory,
                            context_->Arena(copies.bytes() + packer_.For(variables).arena_bytes));
      UOPD_RETURN_IF_ERROR(copies.Around(driver_, memory, stream, [&](auto aligned) {
        const Arguments arguments = Gather(aligned, variables, memory + copies.bytes());
        return profile != nullptr ? RunWithEvents(arguments, *profile)
                                  : EnqueueAll(arguments, stream);
      }));
      return UOPD_CUDA(driver_, cuStreamSynchronize, stream);
    });
  }

  absl::Status Enqueue(absl::Span<const Region> buffers, absl::Span<const int64_t> variables,
                       Region arena, void* stream) const override {
    UOPD_RETURN_IF_ERROR(checker_.Check(buffers, variables));
    const AlignedCopies copies(program_, buffers);
    if (const int64_t needed = copies.bytes() + packer_.For(variables).arena_bytes;
        arena.bytes < needed || AddressOf(arena) % 64 != 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("the arena must have ", needed, " bytes, and start at a multiple of 64"));
    }
    return context_->With([&] {
      ran_on_other_streams_ = true;
      return copies.Around(driver_, AddressOf(arena), stream, [&](auto aligned) {
        return EnqueueAll(Gather(aligned, variables, AddressOf(arena) + copies.bytes()), stream);
      });
    });
  }

  bool can_enqueue() const override { return true; }

  std::vector<std::string> TakeFallbacks() const override {
    return library_launches_.TakeFallbacks();
  }

 private:
  struct LoadedKernel {
    GpuLaunchShape shape;
    void* module = nullptr;
    void* aligned = nullptr;
    void* unaligned = nullptr;
    bool is_ready = false;
  };

  // The buffers' addresses, then the variables, and last the arena's address. The arena starts with
  // the libraries' workspace.
  using Arguments = std::vector<uint64_t>;

  static Arguments Gather(absl::Span<const Region> buffers, absl::Span<const int64_t> variables,
                          uint64_t arena) {
    Arguments arguments;
    arguments.reserve(buffers.size() + variables.size() + 1);
    for (const Region& buffer : buffers) arguments.push_back(AddressOf(buffer));
    arguments.insert(arguments.end(), variables.begin(), variables.end());
    arguments.push_back(arena);
    return arguments;
  }

  absl::Span<const int64_t> VariablesIn(const Arguments& arguments) const {
    return {reinterpret_cast<const int64_t*>(arguments.data() + program_.parameters.size()),
            program_.variables.size()};
  }

  absl::Status LoadKernel(size_t position) const {
    const Kernel& kernel = program_.kernels[position];
    LoadedKernel& loaded = kernels_[position];
    if (loaded.module == nullptr) {
      UOPD_RETURN_IF_ERROR(
          UOPD_CUDA(driver_, cuModuleLoadData, &loaded.module, kernel.code.data()));
    }
    const auto find = [&](const char* name, void*& function) {
      UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver_, cuModuleGetFunction, &function, loaded.module, name));
      return UOPD_CUDA(driver_, cuFuncSetAttribute, function, CudaDriver::kMaxDynamicSharedBytes,
                       static_cast<int>(kernel.scratch_bytes));
    };
    const std::string entry =
        kernel.code.find(kGpuEntry) != std::string::npos ? kGpuEntry : CudaEntry(kernel.name);
    UOPD_RETURN_IF_ERROR(find(entry.c_str(), loaded.aligned));
    UOPD_RETURN_IF_ERROR(find(loaded.shape.has_unaligned_entry ? kGpuUnalignedEntry : entry.c_str(),
                              loaded.unaligned));
    loaded.is_ready = true;
    return absl::OkStatus();
  }

  absl::Status EnqueueOne(const Launch& launch, const Arguments& arguments, void* stream) const {
    const Kernel& kernel = program_.kernels[launch.kernel];
    const LoadedKernel& loaded = kernels_[launch.kernel];
    const int64_t tasks = NeededTasks(program_, launch, VariablesIn(arguments));
    if (tasks == 0) return absl::OkStatus();
    std::vector<uint64_t> values;
    bool is_aligned = true;
    for (const BufferRef& ref : absl::MakeSpan(launch.buffers).first(loaded.shape.buffers)) {
      uint64_t start = arguments.back() + library_launches_.workspace_bytes();
      if (ref.space == BufferRef::Space::kParameter) start = arguments[ref.index];
      if (ref.space == BufferRef::Space::kConstant)
        start = AddressOf(constants_[ref.index]->region());
      is_aligned &= values.emplace_back(start + ref.offset) % 16 == 0;
    }
    for (int i = 0; i < loaded.shape.variables; ++i)
      values.push_back(arguments[program_.parameters.size() + launch.variables[i]]);
    if (kernel.library) {
      UOPD_ASSIGN_OR_RETURN(
          const bool is_queued,
          library_launches_.Enqueue(launch.kernel, values, arguments.back(), stream));
      if (is_queued) return absl::OkStatus();
      if (!loaded.is_ready) UOPD_RETURN_IF_ERROR(LoadKernel(launch.kernel));
    }
    std::vector<void*> pointers(values.size());
    for (size_t i = 0; i < values.size(); ++i) pointers[i] = &values[i];
    UOPD_ASSIGN_OR_RETURN(std::vector<EncodedTensorMap> maps,
                          EncodeTensorMaps(driver_, loaded.shape, values));
    for (EncodedTensorMap& map : maps) pointers.push_back(&map);
    int64_t blocks = tasks;
    if (loaded.shape.is_persistent) blocks = std::min<int64_t>(blocks, context_->multiprocessors());
    return UOPD_CUDA(driver_, cuLaunchKernel, is_aligned ? loaded.aligned : loaded.unaligned,
                     blocks, 1, 1, loaded.shape.threads, 1, 1, kernel.scratch_bytes, stream,
                     pointers.data(), nullptr);
  }

  absl::Status EnqueueAll(const Arguments& arguments, void* stream) const {
    const auto launches = [&](void* into) {
      const RunLayout layout = packer_.For(VariablesIn(arguments));
      for (const Launch& launch : layout.launches)
        UOPD_RETURN_IF_ERROR(EnqueueOne(launch, arguments, into));
      return absl::OkStatus();
    };
    // Replaying a graph costs about as much as this many launches.
    constexpr size_t kFewLaunches = 2;
    return program_.launches.size() <= kFewLaunches ? launches(stream)
                                                    : replays_.Enqueue(arguments, stream, launches);
  }

  absl::Status RunWithEvents(const Arguments& arguments, std::vector<LaunchTime>& profile) const {
    const RunLayout layout = packer_.For(VariablesIn(arguments));
    const size_t count = layout.launches.size();
    while (events_.size() <= count) {
      void* event = nullptr;
      UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver_, cuEventCreate, &event, 0));
      events_.push_back(event);
    }
    for (size_t i = 0; i <= count; ++i) {
      UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver_, cuEventRecord, events_[i], context_->stream()));
      if (i < count)
        UOPD_RETURN_IF_ERROR(EnqueueOne(layout.launches[i], arguments, context_->stream()));
    }
    UOPD_RETURN_IF_ERROR(UOPD_CUDA(driver_, cuStreamSynchronize, context_->stream()));
    profile.clear();
    for (size_t i = 0; i < count; ++i) {
      float milliseconds = 0;
      UOPD_RETURN_IF_ERROR(
          UOPD_CUDA(driver_, cuEventElapsedTime, &milliseconds, events_[i], events_[i + 1]));
      profile.push_back({.nanoseconds = static_cast<int64_t>(1e6 * milliseconds),
                         .threads = kernels_[program_.launches[i].kernel].shape.threads});
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<CudaContext> context_;
  const CudaDriver& driver_;
  Program program_;
  const ArgumentChecker checker_;
  const ArenaPacker packer_;
  const DeviceConstants constants_;

  // Touched only within CudaContext::With.
  mutable std::vector<LoadedKernel> kernels_;
  mutable CudaReplays replays_;
  mutable LibraryLaunches library_launches_;
  mutable bool ran_on_other_streams_ = false;
  mutable std::vector<void*> events_;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(std::shared_ptr<CudaContext> context, TargetId target)
      : context_(std::move(context)),
        libraries_(std::make_shared<CudaLibraries>(context_)),
        target_(std::move(target)) {}

  const TargetId& target() const override { return target_; }
  std::string model() const override { return context_->name(); }
  int64_t memory_bytes() const override { return context_->memory_bytes(); }

  absl::StatusOr<std::unique_ptr<Allocation>> Allocate(int64_t bytes) override {
    return CudaAllocation::Make(context_, bytes);
  }

  absl::StatusOr<std::unique_ptr<Executable>> Load(Program program) override {
    UOPD_RETURN_IF_ERROR(ValidateProgram(program));
    const CudaArchitecture* architecture = FindCudaArchitecture(program.target.name);
    if (architecture == nullptr || !architecture->RunsOn(context_->compute_capability())) {
      return absl::FailedPreconditionError(absl::StrCat("the program is for ", program.target.name,
                                                        ", but this GPU is ", target_.name));
    }
    UOPD_RETURN_IF_ERROR(CheckKernelsFit(program, context_->limits(), context_->name()));
    UOPD_ASSIGN_OR_RETURN(DeviceConstants constants, UploadConstants(*this, program));
    auto executable = std::make_unique<CudaExecutable>(context_, libraries_, std::move(program),
                                                       std::move(constants));
    const absl::Status loaded = executable->Load();
    if (absl::IsInternal(loaded) && executable->program().target != target_) {
      return absl::FailedPreconditionError(
          absl::StrCat("the driver refused a program for ", executable->program().target.name,
                       "; compile it for ", target_.name, ": ", loaded.message()));
    }
    UOPD_RETURN_IF_ERROR(loaded);
    return executable;
  }

 private:
  const std::shared_ptr<CudaContext> context_;
  const std::shared_ptr<CudaLibraries> libraries_;
  const TargetId target_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal) {
  UOPD_ASSIGN_OR_RETURN(std::shared_ptr<CudaContext> context, CudaContext::Open(ordinal));
  const int capability = context->compute_capability();
  if (context->driver_major() < 12) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the NVIDIA driver is for CUDA ", context->driver_major(), ", and uopd needs 12 or later"));
  }
  TargetId target = {BestCudaTarget(capability, context->driver_major()), DeviceKind::kCuda};
  if (target.name.empty()) {
    return absl::FailedPreconditionError(absl::StrCat("cuda:", ordinal, " has compute capability ",
                                                      capability / 10, ".", capability % 10,
                                                      ", and uopd needs 7.5 or later"));
  }
  return std::make_unique<CudaDevice>(std::move(context), std::move(target));
}

}  // namespace uopd
