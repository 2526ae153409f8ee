#ifndef UOPD_ENGINE_PROGRAM_PROGRAM_H_
#define UOPD_ENGINE_PROGRAM_PROGRAM_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/program/key.h"
#include "engine/program/library_call.h"
#include "engine/program/size_formula.h"
#include "engine/program/target_id.h"

namespace uopd {

// The entry point of a CPU kernel. Runs tasks [begin, end), at least one. `scratch` is this
// thread's own, 64-byte aligned, with unspecified contents. Buffers may have any alignment.
using CpuKernelFn = void (*)(void* const* buffers, const int64_t* variables, int64_t begin,
                             int64_t end, void* scratch);

// How a CPU kernel's tasks may be cut into smaller ones. task_parts.h has the numbering.
struct TaskParts {
  int64_t most = 1;           // The most parts that a task may be cut into.
  int64_t repeated_cost = 0;  // The cycles of a task that each of its parts spends again.

  friend bool operator==(const TaskParts&, const TaskParts&) = default;
};

inline constexpr int64_t kMostTaskParts = 32;

// A strided array in one of a kernel's buffers, from which Hopper's copy engine (TMA) moves boxes
// to local memory with the 128-byte swizzle. Its elements have 16 bits, and those outside it read
// as 0.
struct TensorMap {
  // The formulas are over the kernel's own variables.
  struct Dimension {
    SizeFormula size;    // In elements.
    SizeFormula stride;  // In bytes. 2 for the first dimension, else a multiple of 16.
    int32_t box = 1;     // In elements.

    friend bool operator==(const Dimension&, const Dimension&) = default;
  };

  int32_t buffer = 0;                 // Among the kernel's own buffers.
  int64_t offset = 0;                 // In bytes; a multiple of 16.
  std::vector<Dimension> dimensions;  // One to five, the innermost first.

  friend bool operator==(const TensorMap&, const TensorMap&) = default;
};

// How to launch a GPU kernel, whose tasks are blocks and whose scratch is a block's local memory.
// Its arguments are a launch's first `buffers` buffers, and then its first `variables` variables as
// 64-bit integers. In CUDA a buffer is a pointer; in OpenCL, a memory object and a 64-bit byte
// offset.
struct GpuLaunchShape {
  int32_t threads = 1;  // In a block.
  int32_t buffers = 0;
  int32_t variables = 0;
  bool has_unaligned_entry = false;  // Whether the code defines kGpuUnalignedEntry (gpu_code.h).
  // CUDA only. The runtime encodes each, and passes them by value after the variables.
  std::vector<TensorMap> tensor_maps;
  // CUDA only. The blocks share the tasks among themselves, whatever their number, so the runtime
  // launches at most one for each multiprocessor.
  bool is_persistent = false;

  friend bool operator==(const GpuLaunchShape&, const GpuLaunchShape&) = default;
};

// Machine code for one kernel. Its tasks write disjoint memory and may run in any order on any
// threads, so results never depend on the thread count.
struct Kernel {
  Key key;
  std::string name;
  // CPU: a position-independent image, constants included, that calls nothing outside itself and
  // runs from any 64-byte aligned address. OpenCL: C source. CUDA: a cubin.
  std::string code;
  int64_t entry_offset = 0;  // Of a CPU kernel's CpuKernelFn, in `code`.
  int64_t tasks = 1;
  int64_t task_cost = 0;  // A rough count of cycles per task, for deciding how many threads to use.
  int64_t scratch_bytes = 0;
  int64_t flops = 0;
  int64_t bytes_accessed = 0;
  TaskParts parts;
  std::optional<GpuLaunchShape> gpu;  // Absent for a CPU kernel.
  // CUDA only. The runtime makes this call instead of running `code`, if the library takes it.
  std::optional<LibraryCall> library;
  // Over the kernel's own variables: tasks from this number on do nothing. Empty if all may work.
  SizeFormula needed_tasks;

  friend bool operator==(const Kernel&, const Kernel&) = default;
};

// A buffer that the caller supplies. Unused positions have no bytes, and accept any buffer.
struct Parameter {
  int64_t bytes = 0;
  std::string dtype;  // The element type's name, such as "float32".
  bool read = false;  // Its contents at entry may matter; true too when it is only partly written.
  bool written = false;
  // A written parameter may overlap only parameters with the same nonzero group.
  int32_t alias_group = 0;
  int32_t device = 0;  // Which of the program's devices holds it.

  friend bool operator==(const Parameter&, const Parameter&) = default;
};

// An integer that the caller supplies, within inclusive bounds.
struct Variable {
  int64_t min = 0;
  int64_t max = 0;

  friend bool operator==(const Variable&, const Variable&) = default;
};

struct BufferRef {
  enum class Space : uint8_t { kParameter, kArena, kConstant };
  Space space = Space::kParameter;
  int32_t index = 0;   // Into Program::parameters or Program::constants; 0 for the arena.
  int64_t offset = 0;  // In bytes.

  friend bool operator==(const BufferRef&, const BufferRef&) = default;
};

struct Launch {
  int32_t kernel = 0;
  std::vector<BufferRef> buffers;
  std::vector<int32_t> variables;  // Into Program::variables.

  // The rest is placement, for a program with several devices. In each round every device runs its
  // launches, and then the round's transfers are made.
  int32_t round = 0;
  int32_t device = 0;
  // A launch with `transfer_bytes` is a transfer: it copies that many bytes from its second buffer,
  // on `source_device`, to its first. Its kernel makes the same copy, for a run on a single device.
  int32_t source_device = 0;
  int64_t transfer_bytes = 0;

  friend bool operator==(const Launch&, const Launch&) = default;
};

// An intermediate's place in the arena, with every variable at its upper bound.
struct Temporary {
  int64_t offset = 0;
  int64_t bytes = 0;
  int32_t first_launch = 0;
  int32_t last_launch = 0;
  SizeFormula needed_bytes;  // Over the program's variables. Empty if it always needs `bytes`.

  friend bool operator==(const Temporary&, const Temporary&) = default;
};

// A whole compiled graph: run `launches` in order. Intermediates live in one 64-byte aligned arena
// whose contents between runs do not matter.
//
// A program for several devices also says where each buffer and launch belongs. A single device may
// run it all, ignoring the placement, and gets the same results.
struct Program {
  TargetId target;
  std::vector<Parameter> parameters;
  std::vector<Variable> variables;
  std::vector<std::string> constants;
  std::vector<Kernel> kernels;
  std::vector<Launch> launches;
  int64_t arena_bytes = 0;
  // For several devices: where each one's part of the arena ends. Otherwise empty.
  std::vector<int64_t> arena_ends;
  // Listed only if the size of some depends on the variables. A run may then pack them closer.
  std::vector<Temporary> temporaries;

  friend bool operator==(const Program&, const Program&) = default;
};

inline constexpr int32_t kMaxDevices = 64;

inline int32_t DeviceCount(const Program& program) {
  return program.arena_ends.empty() ? 1 : static_cast<int32_t>(program.arena_ends.size());
}

// The offsets at which a device's intermediates begin and end.
inline std::pair<int64_t, int64_t> ArenaPart(const Program& program, int32_t device) {
  if (program.arena_ends.empty()) return {0, program.arena_bytes};
  return {device == 0 ? 0 : program.arena_ends[device - 1], program.arena_ends[device]};
}

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_PROGRAM_H_
