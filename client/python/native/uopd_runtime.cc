#include "client/python/native/uopd_runtime.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_join.h"
#include "engine/program/serialize.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/cpu/cpu_device.h"
#include "engine/runtime/cpu/launch_observer.h"
#include "engine/runtime/open_device.h"
#include "engine/runtime/run_sizes.h"
#include "host/private_folder.h"

struct uopd_allocation {
  std::unique_ptr<uopd::Allocation> memory;
};

struct uopd_device {
  std::unique_ptr<uopd::Device> device;
};

struct uopd_program {
  std::unique_ptr<uopd::Executable> executable;
  std::unique_ptr<uopd::ArenaPacker> packer;
  std::vector<uopd_parameter> parameters;
  std::vector<uopd_variable> variables;
  std::vector<uopd_launch> launches;
  uopd_description description = {};
};

namespace uopd {
namespace {

thread_local std::string last_error;

// One device for each set of options ever asked for, in a list that only grows: programs may still
// be running while the process exits, and a lock could be inherited held through a fork.
struct SharedDevice {
  CpuOptions options;
  std::unique_ptr<Device> device;
  SharedDevice* next = nullptr;
};
std::atomic<SharedDevice*> devices = nullptr;
std::atomic<int> thread_count = 0;
std::atomic<ThreadTeam> thread_team = nullptr;

Device& CurrentDevice() {
  const CpuOptions options = {.threads = thread_count, .team = thread_team};
  for (SharedDevice* head = devices;;) {
    for (const SharedDevice* shared = head; shared != nullptr; shared = shared->next) {
      if (shared->options == options) return *shared->device;
    }
    auto added = std::make_unique<SharedDevice>(options, OpenCpuDevice(options), head);
    if (devices.compare_exchange_strong(head, added.get())) return *added.release()->device;
  }
}

template <typename Action>
int Report(const Action& action) {
  absl::Status status;
  try {
    status = action();
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("out of memory");
  }
  if (!status.ok()) last_error = std::string(status.message());
  return static_cast<int>(status.code());
}

// A program that no device has loaded.
class Unloaded final : public Executable {
 public:
  explicit Unloaded(Program program) : program_(std::move(program)) {}

  const Program& program() const override { return program_; }
  absl::Status Run(absl::Span<const Region> /*buffers*/, absl::Span<const int64_t> /*variables*/,
                   std::vector<LaunchTime>* /*profile*/) const override {
    return absl::FailedPreconditionError("a program from uopd_inspect cannot be run");
  }

 private:
  const Program program_;
};

// Makes each launch an event of a framework's profiler.
class LaunchEvents final : public LaunchObserver {
 public:
  using Opener = int32_t (*)(const char*, void*, const void*, uint64_t, void**);
  using Closer = int32_t (*)(void*);

  LaunchEvents(Opener open, Closer close) : open_(open), close_(close) {}

  void Begin(const Kernel& kernel) override {
    name_ = "uopd_" + kernel.name;
    if (open_(name_.c_str(), nullptr, nullptr, 0, &event_) != 0) event_ = nullptr;
  }
  void End() override {
    if (event_ != nullptr) close_(event_);
  }

 private:
  const Opener open_;
  const Closer close_;
  std::string name_;
  void* event_ = nullptr;
};

void Describe(uopd_program& loaded) {
  const Program& program = loaded.executable->program();
  loaded.packer = std::make_unique<ArenaPacker>(program);
  for (const Parameter& p : program.parameters) {
    loaded.parameters.push_back({p.bytes, p.dtype.c_str(), p.read, p.written, p.alias_group});
  }
  for (const Variable& v : program.variables) loaded.variables.push_back({v.min, v.max});
  for (const Launch& launch : program.launches) {
    const Kernel& k = program.kernels[launch.kernel];
    loaded.launches.push_back({k.name.c_str(), launch.kernel, k.tasks, k.flops, k.bytes_accessed});
  }
  loaded.description = {.target = program.target.name.c_str(),
                        .arena_bytes = program.arena_bytes,
                        .parameter_count = std::ssize(loaded.parameters),
                        .parameters = loaded.parameters.data(),
                        .variable_count = std::ssize(loaded.variables),
                        .variables = loaded.variables.data(),
                        .launch_count = std::ssize(loaded.launches),
                        .launches = loaded.launches.data()};
}

template <typename T>
bool IsArray(const T* data, int64_t count) {
  return count == 0 || (count > 0 && data != nullptr);
}

absl::Status Misused(const std::string& function) {
  return absl::InvalidArgumentError(function + " was given a null pointer or a negative size");
}

// With no device, the program is only decoded.
absl::Status Load(Device* device, const void* bytes, int64_t size, uopd_program** program) {
  if (program == nullptr || !IsArray(bytes, size)) return Misused("uopd_load");
  *program = nullptr;
  UOPD_ASSIGN_OR_RETURN(Program decoded, DeserializeProgram({static_cast<const char*>(bytes),
                                                             static_cast<size_t>(size)}));
  auto loaded = std::make_unique<uopd_program>();
  if (device == nullptr) {
    loaded->executable = std::make_unique<Unloaded>(std::move(decoded));
  } else {
    UOPD_ASSIGN_OR_RETURN(loaded->executable, device->Load(std::move(decoded)));
  }
  Describe(*loaded);
  *program = loaded.release();
  return absl::OkStatus();
}

}  // namespace
}  // namespace uopd

int32_t uopd_abi_version() { return 1; }

const char* uopd_last_error() { return uopd::last_error.c_str(); }

const char* uopd_host_target() { return uopd::CurrentDevice().target().name.c_str(); }

void uopd_set_threads(int32_t threads) { uopd::thread_count = threads; }

void uopd_set_thread_team(uopd::ThreadTeam parallel) { uopd::thread_team = parallel; }

int uopd_load(const void* bytes, int64_t size, uopd_program** program) {
  return uopd::Report([&] { return uopd::Load(&uopd::CurrentDevice(), bytes, size, program); });
}

int uopd_inspect(const void* bytes, int64_t size, uopd_program** program) {
  return uopd::Report([&] { return uopd::Load(nullptr, bytes, size, program); });
}

const uopd_description* uopd_describe(const uopd_program* program) {
  return program != nullptr ? &program->description : nullptr;
}

int64_t uopd_arena_bytes(const uopd_program* program, const int64_t* variables) {
  int64_t bytes = -1;
  uopd::Report([&] {
    if (program == nullptr || !uopd::IsArray(variables, std::ssize(program->variables))) {
      return uopd::Misused("uopd_arena_bytes");
    }
    bytes = program->packer->For({variables, program->variables.size()}).arena_bytes;
    return absl::OkStatus();
  });
  return bytes;
}

const uint8_t* uopd_kernel_key(const uopd_program* program, int64_t kernel) {
  if (program == nullptr) return nullptr;
  const std::vector<uopd::Kernel>& kernels = program->executable->program().kernels;
  return kernel >= 0 && kernel < std::ssize(kernels) ? kernels[kernel].key.digest.data() : nullptr;
}

int uopd_run(const uopd_program* program, void* const* buffers, const int64_t* sizes,
             int64_t buffer_count, const int64_t* variables, int64_t variable_count,
             int64_t* launch_nanoseconds) {
  return uopd::Report([&]() -> absl::Status {
    if (program == nullptr || !uopd::IsArray(buffers, buffer_count) ||
        !uopd::IsArray(sizes, buffer_count) || !uopd::IsArray(variables, variable_count)) {
      return absl::InvalidArgumentError("uopd_run was given a null pointer or a negative count");
    }
    absl::InlinedVector<uopd::Region, 32> regions(buffer_count);
    for (int64_t i = 0; i < buffer_count; ++i) regions[i] = {buffers[i], sizes[i]};
    std::vector<uopd::LaunchTime> profile;
    UOPD_RETURN_IF_ERROR(
        program->executable->Run(regions, {variables, static_cast<size_t>(variable_count)},
                                 launch_nanoseconds != nullptr ? &profile : nullptr));
    if (launch_nanoseconds != nullptr) {
      for (size_t i = 0; i < profile.size(); ++i) launch_nanoseconds[i] = profile[i].nanoseconds;
    }
    return absl::OkStatus();
  });
}

int uopd_submit(const uopd_program* program, void* const* buffers, const int64_t* extents,
                const int64_t* variables, void* arena, int64_t arena_bytes, void* stream) {
  return uopd::Report([&]() -> absl::Status {
    if (program == nullptr || !uopd::IsArray(buffers, std::ssize(program->parameters)) ||
        !uopd::IsArray(extents, std::ssize(program->parameters)) ||
        !uopd::IsArray(variables, std::ssize(program->variables))) {
      return uopd::Misused("uopd_submit");
    }
    absl::InlinedVector<uopd::Region, 32> regions(program->parameters.size());
    for (size_t i = 0; i < regions.size(); ++i) {
      const int64_t bytes = program->parameters[i].bytes;
      regions[i] = {buffers[i], bytes, bytes - std::clamp<int64_t>(extents[i], 0, bytes)};
    }
    const absl::Span<const int64_t> values(variables, program->variables.size());
    const uopd::Executable& executable = *program->executable;
    if (!executable.can_enqueue()) return executable.Run(regions, values);
    return executable.Enqueue(regions, values, {arena, arena_bytes}, stream);
  });
}

void uopd_record_launches(uopd::LaunchEvents::Opener begin, uopd::LaunchEvents::Closer end) {
  thread_local std::optional<uopd::LaunchEvents> events;
  uopd::launch_observer =
      begin != nullptr && end != nullptr ? &events.emplace(begin, end) : nullptr;
}

const char* uopd_take_fallbacks(const uopd_program* program) {
  thread_local std::string lines;
  lines = program != nullptr ? absl::StrJoin(program->executable->TakeFallbacks(), "\n") : "";
  return lines.c_str();
}

void uopd_free(uopd_program* program) { delete program; }

int uopd_open_device(const char* name, const char* binary_cache, uopd_device** device) {
  return uopd::Report([&]() -> absl::Status {
    if (name == nullptr || device == nullptr) return uopd::Misused("uopd_open_device");
    *device = nullptr;
    if (binary_cache != nullptr && *binary_cache != 0 && uopd::UsesBinaryCache(name)) {
      UOPD_RETURN_IF_ERROR(uopd::MakePrivateFolder(binary_cache));
    }
    UOPD_ASSIGN_OR_RETURN(
        auto opened,
        uopd::OpenDevice(name, {.threads = uopd::thread_count,
                                .binary_cache = binary_cache != nullptr ? binary_cache : ""}));
    *device = new uopd_device{std::move(opened)};
    return absl::OkStatus();
  });
}

const char* uopd_device_target(const uopd_device* device) {
  return device != nullptr ? device->device->target().name.c_str() : nullptr;
}

const char* uopd_device_model(const uopd_device* device) {
  thread_local std::string model;
  model = device != nullptr ? device->device->model() : uopd::CurrentDevice().model();
  return model.c_str();
}

void uopd_close_device(uopd_device* device) { delete device; }

int uopd_load_on(uopd_device* device, const void* bytes, int64_t size, uopd_program** program) {
  return uopd::Report([&] {
    return device != nullptr ? uopd::Load(device->device.get(), bytes, size, program)
                             : uopd::Misused("uopd_load_on");
  });
}

int uopd_allocate_on(uopd_device* group, uint32_t device, int64_t size,
                     uopd_allocation** allocation) {
  return uopd::Report([&]() -> absl::Status {
    if (group == nullptr || allocation == nullptr) return uopd::Misused("uopd_allocate_on");
    *allocation = nullptr;
    UOPD_ASSIGN_OR_RETURN(auto memory, group->device->AllocateOn(device, size));
    *allocation = new uopd_allocation{std::move(memory)};
    return absl::OkStatus();
  });
}

void* uopd_address(const uopd_allocation* allocation) {
  return allocation != nullptr ? allocation->memory->region().data : nullptr;
}

int uopd_write(uopd_allocation* allocation, int64_t offset, const void* bytes, int64_t size) {
  return uopd::Report([&] {
    if (allocation == nullptr || !uopd::IsArray(bytes, size)) return uopd::Misused("uopd_write");
    return allocation->memory->Write(offset,
                                     {static_cast<const char*>(bytes), static_cast<size_t>(size)});
  });
}

int uopd_read(const uopd_allocation* allocation, int64_t offset, void* bytes, int64_t size) {
  return uopd::Report([&] {
    if (allocation == nullptr || !uopd::IsArray(bytes, size)) return uopd::Misused("uopd_read");
    return allocation->memory->Read(offset, {static_cast<char*>(bytes), static_cast<size_t>(size)});
  });
}

void uopd_release(uopd_allocation* allocation) { delete allocation; }
