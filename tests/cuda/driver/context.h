#ifndef UOPD_TESTS_CUDA_DRIVER_CONTEXT_H_
#define UOPD_TESTS_CUDA_DRIVER_CONTEXT_H_

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/functional/function_ref.h"
#include "tests/cuda/result.h"

// The driver's devices and contexts, and what every entry point starts with. To add an entry point,
// define it as extern "C" in any file of this folder, under the symbol that cuda.h maps it to:
//
//   Result cuThing_v2(void* stream) {
//     return InContext([&](Context& context) { return Enqueue(context, stream, work); });
//   }

namespace uopd::emulator {

// A device with its primary context, which is the only kind. CUDA_EMULATOR_GPUS lists the devices.
struct Context {
  int device = 0;
  int sm = 0;  // Such as 90.
  bool has_pools = true;
  uint64_t memory_bytes = uint64_t{16} << 30;

  int references = 0;
  uint64_t allocated_bytes = 0;
  Result fault = kSuccess;  // Of a kernel. Every later call returns it.

  int max_shared_bytes() const;  // For a block whose function opts in.
};

// Such as 13000. It comes from CUDA_EMULATOR_DRIVER_VERSION.
int DriverVersion();

// These call `body` with the driver's lock held, after checking what most entry points need: cuInit
// for all, a valid ordinal for the second, and for the third a current context without a fault.
Result InDriver(absl::FunctionRef<Result()> body);
Result OnDevice(int device, absl::FunctionRef<Result(Context&)> body);
Result InContext(absl::FunctionRef<Result(Context&)> body);

// The objects of one kind that the program has created and not destroyed. A handle is never reused.
template <typename T>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  void* Add(std::shared_ptr<T> object) {
    return objects_.emplace(new char, std::move(object)).first->first;
  }

  Result Find(void* handle, std::shared_ptr<T>& object) const {
    const auto found = objects_.find(handle);
    if (found == objects_.end())
      return Refuse(kInvalidHandle, "the ", kind_, " does not exist, or was destroyed");
    object = found->second;
    return kSuccess;
  }

  // Also checks that the object is of this context.
  Result Find(const Context& context, void* handle, std::shared_ptr<T>& object) const {
    UOPD_RETURN_IF_FAILED(Find(handle, object));
    if (object->context == &context) return kSuccess;
    return Refuse(kInvalidHandle, "the ", kind_, " belongs to another context");
  }

  Result Remove(void* handle) {
    std::shared_ptr<T> object;
    UOPD_RETURN_IF_FAILED(Find(handle, object));
    objects_.erase(handle);
    return kSuccess;
  }

  void RemoveAllOf(const Context& context) {
    std::erase_if(objects_, [&](const auto& each) { return each.second->context == &context; });
  }

  const std::map<void*, std::shared_ptr<T>>& all() const { return objects_; }

 private:
  const char* const kind_;
  std::map<void*, std::shared_ptr<T>> objects_;
};

// What the last release of a context does. Each is defined with the objects that it destroys.
void DestroyStreamsOf(Context& context);
void DestroyModulesOf(const Context& context);

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_DRIVER_CONTEXT_H_
