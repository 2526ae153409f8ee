#ifndef UOPD_ENGINE_BACKENDS_CPU_CACHES_PREFETCH_H_
#define UOPD_ENGINE_BACKENDS_CPU_CACHES_PREFETCH_H_

#include <cstdint>

#include "engine/backends/cpu/loops/plan.h"
#include "engine/kernel/nest.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// Software prefetches. A loop that computes asks for the cache lines that a later one will need, so
// that waiting for memory overlaps with arithmetic.

// Whether the access's buffer has at least `bytes`. A smaller one is likely to be cached already.
bool IsLarge(const UOp& access, int64_t bytes = 128 << 10);
// Whether the access is contiguous along `axis`. False if its address needs a load, because a
// prefetch computes the address for points that may not exist.
bool RunsAlong(const UOp& access, const Axis& axis);
int64_t LineElements(const UOp& access);
UOp PrefetchAt(const UOp& access, const LoopBindings& point, int64_t offset = 0);

// Each of the rest is called inside a vector loop, for the vector at `position`.

// In a kernel of the rows family, prefetches the next row's inputs and this row's outputs.
void PrefetchRows(NestBuilder& builder, const FusedKernel& kernel, const UOp& row, const Axis& axis,
                  const UOp& position, const Lanes& lanes);

// Prefetches the next row that a gather or a scatter will pick.
void PrefetchIndirect(NestBuilder& builder, const Nest& nest, const LoopPlan& plan,
                      const LoopBindings& point, const UOp& position, const Lanes& lanes);

// Prefetches what `expression` loads at the point `later`, which need not exist.
void PrefetchLoads(NestBuilder& builder, const UOp& expression, const LoopBindings& later,
                   const Axis& axis, const UOp& position, const Lanes& lanes, int64_t ahead = 0);

// Prefetches what `loads` will read about `iterations` later. `loop` is the range of the loop
// around the vector loop, if there is one.
void PrefetchAhead(NestBuilder& builder, UOpSpan loads, const UOp& loop, const LoopBindings& point,
                   const Axis& axis, const UOp& position, const Lanes& lanes, int64_t iterations);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_CACHES_PREFETCH_H_
