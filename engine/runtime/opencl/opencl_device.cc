#include "engine/runtime/opencl/opencl_device.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/program/status_macros.h"
#include "engine/program/validate.h"
#include "engine/runtime/argument_checker.h"
#include "engine/runtime/gpu_limits.h"
#include "engine/runtime/opencl/opencl_context.h"
#include "engine/runtime/run_sizes.h"
#include "engine/runtime/transfer.h"

namespace uopd {
namespace {

constexpr int64_t kAlignment = 64;  // As Allocation promises.

// OpenCL has no addresses, so each allocation is given a fake one, and none is used twice, even by
// two devices.
std::atomic<int64_t> next_address = int64_t{1} << 56;

// A memory object and a byte offset into it.
struct Place {
  OpenClHandle<cl_mem> memory;
  int64_t offset = 0;
};

// What a device's allocations and programs share.
struct Shared {
  explicit Shared(OpenClContext opened) : context(std::move(opened)) {}

  // Null if `region` lies within no allocation.
  Place Find(const Region& region) {
    const std::scoped_lock lock(allocations_mutex);
    const auto address = reinterpret_cast<int64_t>(region.data);
    auto found = allocations.upper_bound(address);
    if (found == allocations.begin()) return {};
    const auto& [start, allocation] = *--found;
    if (address - start > allocation.second - region.bytes) return {};
    return {allocation.first, address - start};
  }

  const OpenClContext context;

  std::mutex allocations_mutex;
  // By address, with their sizes.
  std::map<int64_t, std::pair<OpenClHandle<cl_mem>, int64_t>> allocations;

  std::mutex kernels_mutex;
  std::map<std::string, OpenClHandle<cl_kernel>::weak_type> kernels;  // By source.

  std::mutex run_mutex;  // Also guards every kernel's arguments.
  OpenClHandle<cl_mem> arena;
  int64_t arena_bytes = 0;
};

class OpenClAllocation final : public Allocation {
 public:
  static absl::StatusOr<std::unique_ptr<Allocation>> Make(const std::shared_ptr<Shared>& shared,
                                                          int64_t bytes) {
    if (bytes < 0 || bytes > int64_t{1} << 50) {
      return absl::Status(
          bytes < 0 ? absl::StatusCode::kInvalidArgument : absl::StatusCode::kResourceExhausted,
          absl::StrCat("cannot allocate ", bytes, " bytes"));
    }
    const OpenClContext& context = shared->context;
    const int64_t padded = (std::max<int64_t>(bytes, 1) + kAlignment - 1) / kAlignment * kAlignment;
    UOPD_ASSIGN_OR_RETURN(OpenClHandle<cl_mem> memory, context.NewBuffer(padded));
    const cl_uint4 zeros = {};
    UOPD_RETURN_IF_ERROR(CheckOpenCl(
        context.api().clEnqueueFillBuffer(context.queue(), memory.get(), &zeros, sizeof(zeros), 0,
                                          padded, 0, nullptr, nullptr),
        "clEnqueueFillBuffer"));
    const std::scoped_lock lock(shared->allocations_mutex);
    const int64_t address = next_address.fetch_add(padded);
    shared->allocations[address] = {memory, bytes};
    return std::make_unique<OpenClAllocation>(shared, std::move(memory),
                                              Region{reinterpret_cast<void*>(address), bytes});
  }

  OpenClAllocation(std::shared_ptr<Shared> shared, OpenClHandle<cl_mem> memory, Region region)
      : shared_(std::move(shared)), memory_(std::move(memory)), region_(region) {}

  ~OpenClAllocation() override {
    const std::scoped_lock lock(shared_->allocations_mutex);
    shared_->allocations.erase(reinterpret_cast<int64_t>(region_.data));
  }

  Region region() const override { return region_; }

  absl::Status Write(int64_t offset, absl::string_view bytes) override {
    return Transfer(shared_->context.api().clEnqueueWriteBuffer, offset, bytes.data(),
                    bytes.size());
  }

  absl::Status Read(int64_t offset, absl::Span<char> bytes) const override {
    return Transfer(shared_->context.api().clEnqueueReadBuffer, offset, bytes.data(), bytes.size());
  }

 private:
  template <typename Enqueue, typename Byte>
  absl::Status Transfer(Enqueue enqueue, int64_t offset, Byte* host, size_t size) const {
    UOPD_RETURN_IF_ERROR(CheckTransfer(region_, offset, size));
    if (size == 0) return absl::OkStatus();
    return CheckOpenCl(enqueue(shared_->context.queue(), memory_.get(), CL_TRUE, offset, size, host,
                               0, nullptr, nullptr),
                       "a transfer");
  }

  const std::shared_ptr<Shared> shared_;
  const OpenClHandle<cl_mem> memory_;
  const Region region_;
};

class OpenClExecutable final : public Executable {
 public:
  OpenClExecutable(std::shared_ptr<Shared> shared, Program program, DeviceConstants constants)
      : shared_(std::move(shared)),
        program_(std::move(program)),
        checker_(program_),
        packer_(program_),
        constants_(std::move(constants)) {}

  absl::Status Load() {
    for (Kernel& kernel : program_.kernels) {
      shapes_.push_back(kernel.gpu.value());
      UOPD_ASSIGN_OR_RETURN(kernels_.emplace_back(), Build(std::exchange(kernel.code, {})));
    }
    return absl::OkStatus();
  }

  const Program& program() const override { return program_; }

  absl::Status Run(absl::Span<const Region> buffers, absl::Span<const int64_t> variables,
                   std::vector<LaunchTime>* profile) const override {
    UOPD_RETURN_IF_ERROR(checker_.Check(buffers, variables));
    std::vector<Place> places(buffers.size());
    for (size_t i = 0; i < buffers.size(); ++i) {
      if (program_.parameters[i].bytes == 0) continue;
      places[i] = shared_->Find(buffers[i]);
      if (places[i].memory == nullptr) {
        return absl::InvalidArgumentError(
            absl::StrCat("buffer ", i, " is not on this OpenCL device"));
      }
    }
    const RunLayout layout = packer_.For(variables);
    const std::scoped_lock lock(shared_->run_mutex);
    const OpenClContext& context = shared_->context;
    if (layout.arena_bytes > shared_->arena_bytes) {
      shared_->arena = nullptr;
      shared_->arena_bytes = 0;
      UOPD_ASSIGN_OR_RETURN(shared_->arena, context.NewBuffer(layout.arena_bytes));
      shared_->arena_bytes = layout.arena_bytes;
    }
    std::vector<OpenClHandle<cl_event>> events(program_.launches.size());
    absl::Status status;
    for (size_t i = 0; i < events.size() && status.ok(); ++i) {
      status = EnqueueOne(layout.launches[i], places, variables,
                          profile != nullptr ? &events[i] : nullptr);
    }
    status.Update(CheckOpenCl(context.api().clFinish(context.queue()), "clFinish"));
    return status.ok() && profile != nullptr ? Measure(events, *profile) : status;
  }

 private:
  absl::StatusOr<OpenClHandle<cl_kernel>> Build(absl::string_view source) {
    const std::scoped_lock lock(shared_->kernels_mutex);
    auto& known = shared_->kernels[std::string(source)];
    if (OpenClHandle<cl_kernel> kernel = known.lock()) return kernel;
    absl::StatusOr<OpenClHandle<cl_kernel>> kernel = shared_->context.Build(source);
    if (kernel.ok()) known = *kernel;
    std::erase_if(shared_->kernels, [](const auto& entry) { return entry.second.expired(); });
    return kernel;
  }

  absl::Status EnqueueOne(const Launch& launch, const std::vector<Place>& places,
                          absl::Span<const int64_t> variables,
                          OpenClHandle<cl_event>* timing) const {
    const OpenClApi& api = shared_->context.api();
    const GpuLaunchShape& shape = shapes_[launch.kernel];
    cl_kernel kernel = kernels_[launch.kernel].get();
    cl_uint position = 0;
    const auto pass = [&](const void* value) {
      static_assert(sizeof(cl_mem) == sizeof(int64_t));
      return CheckOpenCl(api.clSetKernelArg(kernel, position++, sizeof(int64_t), value),
                         "clSetKernelArg");
    };
    for (const BufferRef& ref : absl::MakeSpan(launch.buffers).first(shape.buffers)) {
      Place place = {shared_->arena};
      if (ref.space == BufferRef::Space::kParameter) place = places[ref.index];
      if (ref.space == BufferRef::Space::kConstant)
        place = shared_->Find(constants_[ref.index]->region());
      cl_mem memory = place.memory.get();
      place.offset += ref.offset;
      UOPD_RETURN_IF_ERROR(pass(static_cast<const void*>(&memory)));
      UOPD_RETURN_IF_ERROR(pass(&place.offset));
    }
    for (int i = 0; i < shape.variables; ++i)
      UOPD_RETURN_IF_ERROR(pass(&variables[launch.variables[i]]));
    const size_t local = shape.threads;
    const size_t global = local * NeededTasks(program_, launch, variables);
    if (global == 0) return absl::OkStatus();
    cl_event event = nullptr;
    UOPD_RETURN_IF_ERROR(CheckOpenCl(
        api.clEnqueueNDRangeKernel(shared_->context.queue(), kernel, 1, nullptr, &global, &local, 0,
                                   nullptr, timing != nullptr ? &event : nullptr),
        "clEnqueueNDRangeKernel"));
    if (timing != nullptr) *timing = {event, api.clReleaseEvent};
    return absl::OkStatus();
  }

  absl::Status Measure(const std::vector<OpenClHandle<cl_event>>& events,
                       std::vector<LaunchTime>& profile) const {
    profile.assign(events.size(), {});
    for (size_t i = 0; i < events.size(); ++i) {
      if (events[i] == nullptr) continue;
      for (const cl_profiling_info moment :
           {CL_PROFILING_COMMAND_START, CL_PROFILING_COMMAND_END}) {
        int64_t time = 0;
        UOPD_RETURN_IF_ERROR(CheckOpenCl(shared_->context.api().clGetEventProfilingInfo(
                                             events[i].get(), moment, sizeof(time), &time, nullptr),
                                         "clGetEventProfilingInfo"));
        profile[i].nanoseconds = time - profile[i].nanoseconds;
      }
      profile[i].threads = shapes_[program_.launches[i].kernel].threads;
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<Shared> shared_;
  Program program_;
  const ArgumentChecker checker_;
  const ArenaPacker packer_;
  const DeviceConstants constants_;
  std::vector<GpuLaunchShape> shapes_;
  std::vector<OpenClHandle<cl_kernel>> kernels_;
};

class OpenClDevice final : public Device {
 public:
  explicit OpenClDevice(OpenClContext context)
      : shared_(std::make_shared<Shared>(std::move(context))) {}

  const TargetId& target() const override { return target_; }
  std::string model() const override { return shared_->context.name(); }
  int64_t memory_bytes() const override { return shared_->context.memory_bytes(); }

  absl::StatusOr<std::unique_ptr<Allocation>> Allocate(int64_t bytes) override {
    return OpenClAllocation::Make(shared_, bytes);
  }

  absl::StatusOr<std::unique_ptr<Executable>> Load(Program program) override {
    UOPD_RETURN_IF_ERROR(ValidateProgram(program));
    if (program.target.device != target_.device) {
      return absl::FailedPreconditionError(absl::StrCat(
          "the OpenCL device ", model(), " cannot run programs for ", program.target.name));
    }
    UOPD_RETURN_IF_ERROR(CheckKernelsFit(program, shared_->context.limits(), model()));
    UOPD_ASSIGN_OR_RETURN(DeviceConstants constants, UploadConstants(*this, program));
    auto executable =
        std::make_unique<OpenClExecutable>(shared_, std::move(program), std::move(constants));
    UOPD_RETURN_IF_ERROR(executable->Load());
    return executable;
  }

 private:
  const std::shared_ptr<Shared> shared_;
  const TargetId target_ = {"opencl", DeviceKind::kOpenCl};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenOpenClDevice(int ordinal, std::string binary_cache) {
  UOPD_ASSIGN_OR_RETURN(OpenClContext context,
                        OpenClContext::Open(ordinal, std::move(binary_cache)));
  return std::make_unique<OpenClDevice>(std::move(context));
}

}  // namespace uopd
