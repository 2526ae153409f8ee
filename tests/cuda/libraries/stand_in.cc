#include "tests/cuda/libraries/stand_in.h"

#include <dlfcn.h>

#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <utility>

#include "tests/cuda/driver/streams.h"
#include "tests/cuda/machine/global_memory.h"
#include "tests/cuda/ptx/float_format.h"

extern "C" uopd::emulator::Result cuStreamIsCapturing(void* stream, int* status);

namespace uopd::emulator {

bool HasFault(absl::string_view fault) {
  const char* given = std::getenv("CUDA_EMULATOR_LIBRARY_FAULT");
  return given != nullptr && given == fault;
}

void* RealSymbol(const char* path, const char* name) {
  const char* folder = std::getenv("CUDA_EMULATOR_REAL_LIBRARIES");
  if (folder == nullptr) return nullptr;
  void* library = dlopen(absl::StrCat(folder, "/", path).c_str(), RTLD_LAZY | RTLD_DEEPBIND);
  void* symbol = library != nullptr ? dlsym(library, name) : nullptr;
  if (symbol == nullptr) ReportViolation(dlerror());
  return symbol;
}

size_t Array::BytesOf(absl::string_view type) {
  return type == "f64" ? 8 : FloatFormat::Named(type).storage_bits / 8;
}

double Array::Get(int64_t offset, bool as_tf32) const {
  const size_t bytes = BytesOf(type);
  uint64_t bits = 0;
  std::memcpy(&bits, reinterpret_cast<const char*>(address) + offset * bytes, bytes);
  if (bytes == 8) return std::bit_cast<double>(bits);
  return FloatFormat::Named(as_tf32 && bytes == 4 ? "tf32" : type).Decode(bits);
}

void Array::Set(int64_t offset, double value) const {
  if (HasFault("wrong")) value *= 2;
  if (std::isnan(value) && HasFault("clamps")) value = -HUGE_VAL;
  const size_t bytes = BytesOf(type);
  const uint64_t bits = bytes == 8 ? std::bit_cast<uint64_t>(value)
                                   : FloatFormat::Named(type).Encode(static_cast<float>(value), {});
  std::memcpy(reinterpret_cast<char*>(address) + offset * bytes, &bits, bytes);
}

Result Array::Check(int64_t count) const {
  if (IsUsable(address, count * BytesOf(type))) return kSuccess;
  return Refuse(kIllegalAddress, "a library was given ", count, " elements of ", type,
                " that are not all device memory");
}

bool QueueCall(int device, void* stream, uint64_t workspace, size_t workspace_bytes,
               std::string description, std::function<Result()> work) {
  int is_capturing = 0;
  if (cuStreamIsCapturing(stream, &is_capturing) != kSuccess) return false;
  if (is_capturing != 0 && HasFault("uncapturable")) return false;
  const auto run = [=, description = std::move(description), work = std::move(work)] {
    if (workspace_bytes > 0) {
      if (workspace % 256 != 0 || !IsUsable(workspace, workspace_bytes)) {
        return Refuse(kIllegalAddress,
                      "a library's workspace is misaligned, or is not device memory");
      }
      std::memset(reinterpret_cast<void*>(workspace), 0xff, workspace_bytes);
    }
    if (const char* log = std::getenv("CUDA_EMULATOR_LIBRARY_CALLS")) {
      std::ofstream(log, std::ios::app) << description + "\n";
    }
    return work();
  };
  return kSuccess == InContext([&](Context& context) {
           if (context.device == device) return Enqueue(context, stream, run);
           return Refuse(kInvalidContext, "a library's handle was made for another device");
         });
}

int CurrentDevice() {
  int device = -1;
  InContext([&](Context& context) {
    device = context.device;
    return kSuccess;
  });
  return device;
}

}  // namespace uopd::emulator
