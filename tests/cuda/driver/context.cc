#include "tests/cuda/driver/context.h"

#include <cstdio>
#include <cstdlib>
#include <deque>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tests/cuda/compile/image.h"
#include "tests/cuda/machine/global_memory.h"

namespace uopd::emulator {
namespace {

auto& driver_mutex = *new std::recursive_mutex;
auto& contexts = *new std::deque<Context>;  // Empty before cuInit.
thread_local std::vector<Context*> context_stack;

// Such as "sm_86:no_pools:memory=1048576".
bool ReadDevice(absl::string_view text, Context& context) {
  for (absl::string_view word : absl::StrSplit(text, ':')) {
    if (word == "no_pools") {
      context.has_pools = false;
    } else if (absl::ConsumePrefix(&word, "memory=")) {
      if (!absl::SimpleAtoi(word, &context.memory_bytes)) return false;
    } else if (!absl::ConsumePrefix(&word, "sm_") || !absl::SimpleAtoi(word, &context.sm)) {
      return false;
    }
  }
  return context.sm > 0;
}

Result FindContext(void* handle, Context*& found) {
  for (Context& context : contexts) {
    if (&context == handle && context.references > 0) {
      found = &context;
      return kSuccess;
    }
  }
  return Refuse(kInvalidContext, "the context does not exist, or was released");
}

}  // namespace

int Context::max_shared_bytes() const {
  const bool is_large = sm == 90 || sm / 10 == 10 || sm / 10 == 11;
  return (sm < 80 ? 64 : sm == 80 || sm == 87 ? 163 : is_large ? 227 : 99) << 10;
}

int DriverVersion() { return CudaVersionFrom("CUDA_EMULATOR_DRIVER_VERSION"); }

Result InDriver(absl::FunctionRef<Result()> body) {
  const std::scoped_lock lock(driver_mutex);
  return contexts.empty() ? Refuse(kNotInitialized, "cuInit has not been called") : body();
}

Result OnDevice(int device, absl::FunctionRef<Result(Context&)> body) {
  return InDriver([&] {
    return device < 0 || device >= std::ssize(contexts) ? kInvalidDevice : body(contexts[device]);
  });
}

Result InContext(absl::FunctionRef<Result(Context&)> body) {
  return InDriver([&] {
    if (context_stack.empty()) return Refuse(kInvalidContext, "the thread has no current context");
    Context& context = *context_stack.back();
    if (context.references == 0)
      return Refuse(kContextIsDestroyed, "the current context was released");
    return context.fault != kSuccess ? context.fault : body(context);
  });
}

#pragma clang diagnostic ignored "-Wmissing-prototypes"
extern "C" {

Result cuInit(unsigned flags) {
  const std::scoped_lock lock(driver_mutex);
  if (flags != 0) return Refuse(kInvalidValue, "cuInit takes no flags");
  if (!contexts.empty()) return kSuccess;
  const char* list = std::getenv("CUDA_EMULATOR_GPUS");
  for (const absl::string_view text :
       absl::StrSplit(list != nullptr ? list : "sm_90", ',', absl::SkipEmpty())) {
    contexts.push_back({.device = static_cast<int>(contexts.size())});
    if (ReadDevice(text, contexts.back())) continue;
    contexts.clear();
    return Refuse(kInvalidValue, "cannot read \"", text, "\" in CUDA_EMULATOR_GPUS");
  }
  return contexts.empty() ? kNoDevice : kSuccess;
}

Result cuDriverGetVersion(int* version) {
  *version = DriverVersion();
  return kSuccess;
}

// The real NVRTC asks for the driver's private tables, to use its cache of compiled code.
Result cuGetExportTable(const void** table, const void* /*identifier*/) {
  *table = nullptr;
  return kNotFound;
}

Result cuDeviceGetCount(int* count) {
  return InDriver([&] {
    *count = static_cast<int>(contexts.size());
    return kSuccess;
  });
}

Result cuDeviceGet(int* device, int ordinal) {
  return OnDevice(ordinal, [&](Context& context) {
    *device = context.device;
    return kSuccess;
  });
}

Result cuDeviceGetName(char* name, int size, int device) {
  return OnDevice(device, [&](Context& context) {
    std::snprintf(name, size, "Emulated sm_%d", context.sm);
    return kSuccess;
  });
}

Result cuDeviceTotalMem_v2(size_t* bytes, int device) {
  return OnDevice(device, [&](Context& context) {
    *bytes = context.memory_bytes;
    return kSuccess;
  });
}

Result cuDeviceGetAttribute(int* value, int attribute, int device) {
  return OnDevice(device, [&](Context& context) {
    const std::map<int, int> attributes = {
        {1, 1024},                         // MAX_THREADS_PER_BLOCK
        {8, 48 << 10},                     // MAX_SHARED_MEMORY_PER_BLOCK
        {10, 32},                          // WARP_SIZE
        {16, 4},                           // MULTIPROCESSOR_COUNT
        {75, context.sm / 10},             // COMPUTE_CAPABILITY_MAJOR
        {76, context.sm % 10},             // COMPUTE_CAPABILITY_MINOR
        {97, context.max_shared_bytes()},  // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        {115, context.has_pools ? 1 : 0},  // MEMORY_POOLS_SUPPORTED
    };
    if (!attributes.contains(attribute))
      return Refuse(kInvalidValue, "the emulator lacks the device attribute ", attribute);
    *value = attributes.at(attribute);
    return kSuccess;
  });
}

Result cuDevicePrimaryCtxRetain(void** handle, int device) {
  return OnDevice(device, [&](Context& context) {
    ++context.references;
    *handle = &context;
    return kSuccess;
  });
}

Result cuDevicePrimaryCtxRelease_v2(int device) {
  return OnDevice(device, [&](Context& context) {
    if (context.references == 0) return Refuse(kInvalidContext, "the context is not retained");
    if (--context.references > 0) return kSuccess;
    DestroyStreamsOf(context);
    DestroyModulesOf(context);
    DeleteAllocationsOf(device);
    context.allocated_bytes = 0;
    context.fault = kSuccess;
    return kSuccess;
  });
}

Result cuCtxPushCurrent_v2(void* handle) {
  return InDriver([&] {
    Context* context = nullptr;
    UOPD_RETURN_IF_FAILED(FindContext(handle, context));
    context_stack.push_back(context);
    return kSuccess;
  });
}

Result cuCtxPopCurrent_v2(void** handle) {
  return InDriver([&] {
    if (context_stack.empty()) return Refuse(kInvalidContext, "the thread has no current context");
    if (handle != nullptr) *handle = context_stack.back();
    context_stack.pop_back();
    return kSuccess;
  });
}

Result cuCtxGetCurrent(void** handle) {
  return InDriver([&] {
    *handle = context_stack.empty() ? nullptr : context_stack.back();
    return kSuccess;
  });
}

}  // extern "C"
}  // namespace uopd::emulator
