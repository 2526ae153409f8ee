#ifndef UOPD_TESTS_CUDA_MACHINE_COLLECTIVES_H_
#define UOPD_TESTS_CUDA_MACHINE_COLLECTIVES_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

// Operations that several threads do together. Each is called by the running thread.

namespace uopd::emulator {

// Who takes part in an operation: the caller's warp, or its warpgroup if `size` is 128.
struct Party {
  const char* name;  // For the message about a deadlock.
  const void* site;  // Only threads that give the same one meet.
  int size = 32;
  uint32_t lanes = ~0U;  // Of each warp.
  // As for shuffles. An instruction that is .aligned needs every thread.
  bool excuses_exited = false;
};

// Waits for the whole party. One thread then calls `work` with what each has brought, by position
// in the party and null for the absent, and all go on. This orders no memory accesses.
void Meet(const Party& party, void* brought, absl::FunctionRef<void(absl::Span<void* const>)> work);

// Arrives at one of the block's 16 barriers, which `count` threads complete. If `waits`, all that
// they did before it happens before what the caller does next.
void ArriveAtBarrier(uint64_t barrier, uint64_t count, bool waits);

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_MACHINE_COLLECTIVES_H_
