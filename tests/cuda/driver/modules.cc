// The driver's entry points that load and launch kernels.

#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/cuda/compile/host_module.h"
#include "tests/cuda/compile/image.h"
#include "tests/cuda/driver/script.h"
#include "tests/cuda/driver/streams.h"
#include "tests/cuda/machine/block.h"

namespace uopd::emulator {
namespace {

struct Module {
  Context* context;
  int sm;
  bool is_specific;
  std::shared_ptr<HostModule> code;
  std::map<std::string, void*> functions;
  StateByType state;
};

struct Function {
  Context* context;
  std::weak_ptr<Module> module;
  const Entry* entry;
  int max_shared_bytes = 48 << 10;
};

auto& modules = *new Handles<Module>("module");
auto& functions = *new Handles<Function>("function");

Result CheckCompatible(const Image& image, const Context& context) {
  // 8.7 is a Jetson's, which shares no cubins with the others.
  const bool is_same_family =
      image.sm / 10 == context.sm / 10 && (image.sm == 87) == (context.sm == 87);
  const bool runs =
      image.suffix == 'a'
          ? image.sm == context.sm
          : image.sm <= context.sm && (is_same_family || (image.is_ptx && image.suffix != 'f'));
  if (!runs)
    return Refuse(kNoBinaryForGpu, "code for sm_", image.sm, " cannot run on sm_", context.sm);
  // A cubin loads on every driver of its major version, but PTX on one that knows its version.
  if (image.is_ptx ? image.ptx_version <= PtxVersionOf(DriverVersion())
                   : image.cuda_version / 1000 <= DriverVersion() / 1000) {
    return kSuccess;
  }
  return Refuse(image.is_ptx ? kUnsupportedPtx : kInvalidImage, "code from CUDA ",
                image.cuda_version, " is too new for a driver of ", DriverVersion());
}

// Where each parameter starts, and last where they end.
std::vector<size_t> ParameterOffsets(const Entry& entry) {
  std::vector<size_t> offsets;
  size_t end = 0;
  for (const auto [size, alignment] : absl::MakeSpan(entry.parameters, entry.parameter_count)) {
    offsets.push_back((end + alignment - 1) / alignment * alignment);
    end = offsets.back() + size;
  }
  offsets.push_back(end);
  return offsets;
}

Result CheckShape(const Grid& grid, const Function& function) {
  const auto fits = [](Dim3 size, Dim3 most) {
    return size.x - 1 < most.x && size.y - 1 < most.y && size.z - 1 < most.z;
  };
  const auto text = [](Dim3 size) { return absl::StrCat(size.x, " x ", size.y, " x ", size.z); };
  if (!fits(grid.blocks, {INT32_MAX, 65535, 65535}))
    return Refuse(kInvalidValue, "a grid cannot have ", text(grid.blocks), " blocks");
  const Dim3 threads = grid.threads;
  const unsigned most = std::min(1024, function.entry->max_threads);
  if (!fits(threads, {1024, 1024, 64}) || threads.x * threads.y * threads.z > most)
    return Refuse(kInvalidValue, "a block cannot have ", text(threads), " threads, only ", most);
  if (std::cmp_greater(grid.shared_bytes, function.max_shared_bytes)) {
    return Refuse(kInvalidValue, "a block cannot have ", grid.shared_bytes,
                  " bytes of shared memory, as its function allows ", function.max_shared_bytes);
  }
  return kSuccess;
}

// A launch takes its arguments' values at once.
Work NewLaunch(const Grid& shape, const Function& function, void** arguments) {
  struct alignas(128) Line {
    char bytes[128];
  };
  const std::vector<size_t> offsets = ParameterOffsets(*shape.entry);
  std::vector<Line> values(offsets.back() / sizeof(Line) + 1);
  for (int i = 0; i < shape.entry->parameter_count; ++i) {
    std::memcpy(reinterpret_cast<char*>(values.data()) + offsets[i], arguments[i],
                shape.entry->parameters[i].size);
  }
  return [grid = shape, offsets, values, loaded = function.module]() mutable {
    const std::shared_ptr<Module> module = loaded.lock();
    if (!module) return Refuse(kLaunchFailed, "a kernel's module was unloaded before it ran");
    std::vector<void*> pointers;
    pointers.reserve(offsets.size());
    for (const size_t offset : offsets)
      pointers.push_back(reinterpret_cast<char*>(values.data()) + offset);
    grid.arguments = pointers.data();
    grid.sm = module->sm;
    grid.is_specific = module->is_specific;
    grid.module_state = &module->state;
    return RunScripted(grid);
  };
}

}  // namespace

void DestroyModulesOf(const Context& context) {
  functions.RemoveAllOf(context);
  modules.RemoveAllOf(context);
}

#pragma clang diagnostic ignored "-Wmissing-prototypes"
extern "C" {

Result cuModuleLoadData(void** handle, const void* data) {
  return InContext([&](Context& context) {
    const std::optional<Image> image = Image::Decode(static_cast<const char*>(data));
    if (!image) return Refuse(kInvalidImage, "the image is not from the emulator's NVRTC");
    UOPD_RETURN_IF_FAILED(CheckCompatible(*image, context));
    auto code = HostModule::Load(image->source, image->sm);
    if (!code.ok()) return Refuse(kInvalidImage, code.status().message());
    *handle = modules.Add(std::make_shared<Module>(
        Module{&context, image->sm, image->suffix == 'a', *std::move(code)}));
    return kSuccess;
  });
}

Result cuModuleUnload(void* handle) {
  return InContext([&](Context& context) {
    std::shared_ptr<Module> module;
    UOPD_RETURN_IF_FAILED(modules.Find(context, handle, module));
    for (const auto& [name, function] : module->functions) functions.Remove(function);
    return modules.Remove(handle);
  });
}

Result cuModuleGetFunction(void** function, void* handle, const char* name) {
  return InContext([&](Context& context) {
    std::shared_ptr<Module> module;
    UOPD_RETURN_IF_FAILED(modules.Find(context, handle, module));
    const Entry* entry = module->code->Find(name);
    if (entry == nullptr) return kNotFound;
    const size_t bytes = ParameterOffsets(*entry).back();
    const size_t most = DriverVersion() >= 12010 ? 32764 : 4096;
    if (bytes > most)
      return Refuse(kInvalidImage, name, " has ", bytes, " bytes of parameters, and may have ",
                    most);
    void*& known = module->functions[name];
    if (known == nullptr)
      known = functions.Add(std::make_shared<Function>(Function{&context, module, entry}));
    *function = known;
    return kSuccess;
  });
}

Result cuFuncSetAttribute(void* handle, int attribute, int value) {
  return InContext([&](Context& context) {
    constexpr int kMaxDynamicSharedBytes = 8;
    std::shared_ptr<Function> function;
    UOPD_RETURN_IF_FAILED(functions.Find(context, handle, function));
    if (attribute != kMaxDynamicSharedBytes)
      return Refuse(kInvalidValue, "the emulator lacks the function attribute ", attribute);
    if (value < 0 || value > context.max_shared_bytes()) {
      return Refuse(kInvalidValue, "a function cannot have ", value,
                    " bytes of shared memory, as the device allows ", context.max_shared_bytes());
    }
    function->max_shared_bytes = value;
    return kSuccess;
  });
}

Result cuLaunchKernel(void* handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      void* stream, void** arguments, void** extra) {
  return InContext([&](Context& context) {
    std::shared_ptr<Function> function;
    UOPD_RETURN_IF_FAILED(functions.Find(context, handle, function));
    if (extra != nullptr || (arguments == nullptr && function->entry->parameter_count > 0))
      return Refuse(kInvalidValue, "a launch needs an array of arguments");
    const Grid grid = {
        function->entry, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes};
    UOPD_RETURN_IF_FAILED(CheckShape(grid, *function));
    return Enqueue(context, stream, NewLaunch(grid, *function, arguments));
  });
}

}  // extern "C"
}  // namespace uopd::emulator
