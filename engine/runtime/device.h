#ifndef UOPD_ENGINE_RUNTIME_DEVICE_H_
#define UOPD_ENGINE_RUNTIME_DEVICE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "engine/program/program.h"

namespace uopd {

// Bytes in a device's address space, owned by someone else. On a CPU, any memory of this process.
struct Region {
  void* data = nullptr;
  int64_t bytes = 0;
  // For a program's argument: how many bytes at the end the graph does not use in this run, as the
  // caller promises. They may overlap other arguments and are never written, but a kernel that
  // reads the buffer may read them too.
  int64_t absent_bytes = 0;
};

// Device memory, zeroed at first and aligned to 64 bytes.
class Allocation {
 public:
  virtual ~Allocation() = default;

  virtual Region region() const = 0;

  // Copies from or to the host. OUT_OF_RANGE if the bytes don't lie within the allocation.
  virtual absl::Status Write(int64_t offset, absl::string_view bytes) = 0;
  virtual absl::Status Read(int64_t offset, absl::Span<char> bytes) const = 0;
};

struct LaunchTime {
  int64_t nanoseconds = 0;
  int threads = 1;  // On a CPU, the threads that were offered work; on a GPU, those of a block.
};

// A program that is ready to run. Thread-safe.
class Executable {
 public:
  virtual ~Executable() = default;

  // The program as loaded, less its kernels' code and its constants.
  virtual const Program& program() const = 0;

  // Runs every launch on `buffers`, one for each parameter, and returns when all have finished.
  // INVALID_ARGUMENT, with nothing written, for a wrong count, a buffer of the wrong size or
  // alignment, a forbidden overlap, or a variable out of bounds. `profile`, if given, receives one
  // entry for each launch.
  virtual absl::Status Run(absl::Span<const Region> buffers, absl::Span<const int64_t> variables,
                           std::vector<LaunchTime>* profile = nullptr) const = 0;

  // Like Run, but only queues the launches on `stream`, the caller's CUstream in the device's
  // primary context. `arena` holds the intermediates: at least program().arena_bytes, aligned
  // to 64, and for each buffer that is not on a 16-byte boundary, room for a copy, rounded up to
  // 256 bytes. It and the buffers must last until the stream gets there. UNIMPLEMENTED unless
  // can_enqueue().
  virtual absl::Status Enqueue(absl::Span<const Region> /*buffers*/,
                               absl::Span<const int64_t> /*variables*/, Region /*arena*/,
                               void* /*stream*/) const {
    return absl::UnimplementedError("only a CUDA device runs programs on the caller's stream");
  }
  virtual bool can_enqueue() const { return false; }

  // A line for each kernel that has a library call but runs its generated code, with the reason.
  // Each line is returned once. Most arise in loading, and some in a run with new sizes.
  virtual std::vector<std::string> TakeFallbacks() const { return {}; }

  // Until Resume, runs end within moments, with CANCELLED and their buffers partly written. Resume
  // needs every run to have returned. UNIMPLEMENTED unless the device was opened as interruptible.
  virtual absl::Status Interrupt() const {
    return absl::UnimplementedError("it cannot be stopped");
  }
  virtual absl::Status Resume() const { return absl::OkStatus(); }
};

// Somewhere to run programs. Thread-safe. What it returns may outlive it.
class Device {
 public:
  virtual ~Device() = default;

  // The best target to compile for. Load may accept others.
  virtual const TargetId& target() const = 0;

  // The hardware's name, such as "NVIDIA H100 80GB HBM3". Tuned kernels are kept under it.
  virtual std::string model() const { return target().name; }

  // The size of its own memory. 0 for a CPU, which has the host's.
  virtual int64_t memory_bytes() const { return 0; }

  // Whether its Regions are ordinary memory of this process, so that any pointer can be an
  // argument.
  virtual bool uses_host_memory() const { return false; }

  // RESOURCE_EXHAUSTED if the memory can't be had.
  virtual absl::StatusOr<std::unique_ptr<Allocation>> Allocate(int64_t bytes) = 0;
  // Allocates on member `device` of a group, modulo its size. A single device ignores the number.
  virtual absl::StatusOr<std::unique_ptr<Allocation>> AllocateOn(uint32_t /*device*/,
                                                                 int64_t bytes) {
    return Allocate(bytes);
  }

  // INVALID_ARGUMENT for an inconsistent program; FAILED_PRECONDITION for a target or a kernel that
  // this device can't run. The code itself is trusted.
  virtual absl::StatusOr<std::unique_ptr<Executable>> Load(Program program) = 0;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_DEVICE_H_
