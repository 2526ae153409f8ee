// The driver's entry points that allocate, fill and copy memory.

#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#include "tests/cuda/driver/streams.h"
#include "tests/cuda/machine/global_memory.h"

namespace uopd::emulator {
namespace {

auto& pinned = *new std::map<const char*, size_t>;

bool IsPinned(const void* pointer) {
  auto found = pinned.upper_bound(static_cast<const char*>(pointer));
  if (found == pinned.begin()) return false;
  --found;
  return pointer < found->first + found->second;
}

Result Allocate(Context& context, size_t bytes, DeviceAllocation*& allocation) {
  if (bytes > context.memory_bytes - context.allocated_bytes) return kOutOfMemory;
  allocation = NewAllocation(bytes, context.device);
  if (allocation == nullptr) return kOutOfMemory;
  context.allocated_bytes += bytes;
  return kSuccess;
}

Result MarkFreed(Context& context, uint64_t address, DeviceAllocation*& allocation) {
  allocation = FindAllocation(address, 1);
  if (allocation == nullptr || allocation->address != address || allocation->is_freed ||
      allocation->device != context.device) {
    return Refuse(kInvalidValue, "what is freed is no allocation of this device");
  }
  allocation->is_freed = true;
  context.allocated_bytes -= allocation->bytes;
  return kSuccess;
}

Result CheckRange(uint64_t address, size_t bytes) {
  const DeviceAllocation* allocation = FindAllocation(address, bytes);
  if (bytes == 0 || (allocation != nullptr && !allocation->is_freed)) return kSuccess;
  return Refuse(kInvalidValue, bytes, " bytes at 0x", absl::Hex(address), " are in no allocation");
}

// Enqueues work on a range of device memory, which must exist both now and when the work runs.
Result EnqueueOn(Context& context, void* stream, uint64_t address, size_t bytes,
                 std::function<Result(void*)> work) {
  UOPD_RETURN_IF_FAILED(CheckRange(address, bytes));
  return Enqueue(context, stream, [=, work = std::move(work)] {
    if (bytes == 0) return kSuccess;
    if (IsUsable(address, bytes)) return work(reinterpret_cast<void*>(address));
    return Refuse(kIllegalAddress,
                  "a stream uses memory before its allocation or after its release");
  });
}

Result CopyPinned(void* to, const void* from, size_t bytes, const void* host) {
  if (!IsPinned(host) || !IsPinned(static_cast<const char*>(host) + bytes - 1))
    return Refuse(kIllegalAddress, "a copy leaves its pinned memory, or that was freed");
  std::memcpy(to, from, bytes);
  return kSuccess;
}

}  // namespace

#pragma clang diagnostic ignored "-Wmissing-prototypes"
extern "C" {

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  return InContext([&](Context& context) {
    *free = context.memory_bytes - context.allocated_bytes;
    *total = context.memory_bytes;
    return kSuccess;
  });
}

Result cuMemAlloc_v2(uint64_t* address, size_t bytes) {
  return InContext([&](Context& context) {
    UOPD_RETURN_IF_FAILED(ForbidUnsafeCall("cuMemAlloc"));
    if (bytes == 0) return Refuse(kInvalidValue, "cuMemAlloc cannot allocate 0 bytes");
    DeviceAllocation* allocation = nullptr;
    UOPD_RETURN_IF_FAILED(Allocate(context, bytes, allocation));
    allocation->is_usable = true;
    *address = allocation->address;
    return kSuccess;
  });
}

// It waits for the device, unless the memory came from a pool.
Result cuMemFree_v2(uint64_t address) {
  return InContext([&](Context& context) {
    UOPD_RETURN_IF_FAILED(ForbidUnsafeCall("cuMemFree"));
    if (address == 0) return kSuccess;
    DeviceAllocation* allocation = nullptr;
    UOPD_RETURN_IF_FAILED(MarkFreed(context, address, allocation));
    if (!allocation->is_pooled) UOPD_RETURN_IF_FAILED(RunEverything(context));
    DeleteAllocation(allocation);
    return kSuccess;
  });
}

// A device has one pool, whose handle is that of its context.
Result cuDeviceGetDefaultMemPool(void** pool, int device) {
  return OnDevice(device, [&](Context& context) {
    if (!context.has_pools) return kNotSupported;
    *pool = &context;
    return kSuccess;
  });
}

Result cuMemPoolSetAttribute(void* pool, int attribute, void* value) {
  return InContext([&](Context& context) {
    if (!context.has_pools) return kNotSupported;
    if (pool == &context && attribute >= 1 && attribute <= 4 && value != nullptr) return kSuccess;
    return Refuse(kInvalidValue, "no such pool, or no such attribute of one");
  });
}

Result cuMemPoolTrimTo(void* pool, size_t /*kept_bytes*/) {
  return InContext([&](Context& context) {
    return pool == &context && context.has_pools ? kSuccess : Refuse(kInvalidValue, "no such pool");
  });
}

Result cuMemAllocFromPoolAsync(uint64_t* address, size_t bytes, void* pool, void* stream) {
  return InContext([&](Context& context) {
    if (!context.has_pools) return kNotSupported;
    if (pool != &context) return Refuse(kInvalidValue, "no such pool");
    UOPD_RETURN_IF_FAILED(ForbidInCapture(context, stream, "in the emulator, allocating"));
    *address = 0;
    if (bytes == 0) return kSuccess;
    DeviceAllocation* allocation = nullptr;
    UOPD_RETURN_IF_FAILED(Allocate(context, bytes, allocation));
    allocation->is_pooled = true;
    *address = allocation->address;
    return Enqueue(context, stream, [start = allocation->address] {
      DeviceAllocation* found = FindAllocation(start, 1);
      if (found == nullptr)
        return Refuse(kIllegalAddress, "memory was freed before its allocation");
      found->is_usable = true;
      return kSuccess;
    });
  });
}

Result cuMemFreeAsync(uint64_t address, void* stream) {
  return InContext([&](Context& context) {
    if (!context.has_pools) return kNotSupported;
    UOPD_RETURN_IF_FAILED(ForbidInCapture(context, stream, "in the emulator, freeing"));
    DeviceAllocation* allocation = nullptr;
    UOPD_RETURN_IF_FAILED(MarkFreed(context, address, allocation));
    return Enqueue(context, stream, [allocation] {
      DeleteAllocation(allocation);
      return kSuccess;
    });
  });
}

Result cuMemAllocHost_v2(void** memory, size_t bytes) {
  return InContext([&](Context&) {
    UOPD_RETURN_IF_FAILED(ForbidUnsafeCall("cuMemAllocHost"));
    *memory = std::malloc(bytes);
    if (*memory == nullptr) return kOutOfMemory;
    pinned[static_cast<char*>(*memory)] = bytes;
    return kSuccess;
  });
}

Result cuMemFreeHost(void* memory) {
  return InContext([&](Context&) {
    UOPD_RETURN_IF_FAILED(ForbidUnsafeCall("cuMemFreeHost"));
    if (pinned.erase(static_cast<char*>(memory)) == 0)
      return Refuse(kInvalidValue, "what is freed is not pinned memory");
    std::free(memory);
    return kSuccess;
  });
}

Result cuMemsetD8Async(uint64_t address, unsigned char value, size_t bytes, void* stream) {
  return InContext([&](Context& context) {
    return EnqueueOn(context, stream, address, bytes, [=](void* device) {
      std::memset(device, value, bytes);
      return kSuccess;
    });
  });
}

// Pinned memory is read when the copy runs, and other memory at once.
Result cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t bytes, void* stream) {
  return InContext([&](Context& context) {
    if (IsPinned(from)) {
      return EnqueueOn(context, stream, to, bytes,
                       [=](void* device) { return CopyPinned(device, from, bytes, from); });
    }
    return EnqueueOn(context, stream, to, bytes,
                     [staged = std::string(static_cast<const char*>(from), bytes)](void* device) {
                       staged.copy(static_cast<char*>(device), staged.size());
                       return kSuccess;
                     });
  });
}

// A copy to memory that is not pinned returns only when it is complete.
Result cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t bytes, void* stream) {
  return InContext([&](Context& context) {
    if (IsPinned(to)) {
      return EnqueueOn(context, stream, from, bytes,
                       [=](void* device) { return CopyPinned(to, device, bytes, to); });
    }
    UOPD_RETURN_IF_FAILED(EnqueueOn(context, stream, from, bytes, [=](void* device) {
      std::memcpy(to, device, bytes);
      return kSuccess;
    }));
    return Synchronize(context, stream);
  });
}

Result cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, void* stream) {
  return InContext([&](Context& context) {
    UOPD_RETURN_IF_FAILED(CheckRange(from, bytes));
    return EnqueueOn(context, stream, to, bytes, [=](void* device) {
      if (!IsUsable(from, bytes)) return Refuse(kIllegalAddress, "a copy's source does not exist");
      std::memmove(device, reinterpret_cast<void*>(from), bytes);
      return kSuccess;
    });
  });
}

}  // extern "C"
}  // namespace uopd::emulator
