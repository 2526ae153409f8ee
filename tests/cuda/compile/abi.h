#ifndef UOPD_TESTS_CUDA_COMPILE_ABI_H_
#define UOPD_TESTS_CUDA_COMPILE_ABI_H_

// What a kernel that was compiled for the host shares with the emulator. This file comes before
// prelude.cuh in every kernel, so it includes nothing.

namespace uopd::emulator {

struct Dim3 {
  unsigned x = 1, y = 1, z = 1;
};

struct Coordinates {
  Dim3 thread, block, block_size, grid_size;
};

struct ParameterType {
  unsigned size, alignment;
};

// Describes a __global__ function. A module exports one for each, as emulator_entry_NAME.
struct Entry {
  void (*run)(void** arguments);
  int parameter_count;
  const ParameterType* parameters;
  int max_threads;  // From __launch_bounds__.
};

enum class WarpOperation { kIndex, kUp, kDown, kXor, kBallot, kMatch, kSync };

}  // namespace uopd::emulator

// Each of these acts on behalf of the running thread.
extern "C" {
const uopd::emulator::Coordinates* emulator_coordinates();
void emulator_sync_threads();
unsigned long long emulator_warp(uopd::emulator::WarpOperation operation, unsigned mask,
                                 unsigned long long value, int argument, int width);
unsigned emulator_to_shared(const void* pointer);
void emulator_check_atomic(const void* pointer, int bytes);
// Runs an asm statement. `constraints` has two characters for each operand, such as "=r", "+f" or
// " l". An output is passed as its address, and an input as its bits in 64.
void emulator_asm(const char* text, const char* constraints, ...);
}

#endif  // UOPD_TESTS_CUDA_COMPILE_ABI_H_
