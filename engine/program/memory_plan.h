#ifndef UOPD_ENGINE_PROGRAM_MEMORY_PLAN_H_
#define UOPD_ENGINE_PROGRAM_MEMORY_PLAN_H_

#include <cstdint>
#include <vector>

namespace uopd {

// A temporary, needed from the start of launch `first` to the end of launch `last`.
struct Lifetime {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct MemoryPlan {
  std::vector<int64_t> offsets;  // Multiples of 64.
  int64_t arena_bytes = 0;
};

// Places temporaries in one arena, so that two share memory only if their lifetimes are disjoint.
// The sum of their sizes must be far below the largest int64.
MemoryPlan PlanMemory(const std::vector<Lifetime>& temporaries);

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_MEMORY_PLAN_H_
