#ifndef UOPD_ENGINE_BACKENDS_CPU_CACHES_PREFETCH_H_
#define UOPD_ENGINE_BACKENDS_CPU_CACHES_PREFETCH_H_

#include <cstdint>

#include "engine/backends/cpu/loops/plan.h"
#include "engine/kernel/nest.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// Work that alternates between waiting for memory and computing does neither at full speed. These
// let the computing part ask for the cache lines that the other will want.

// A smaller buffer is likely to be in a near cache.
bool IsLarge(const UOp& access, int64_t bytes = 128 << 10);
// False too if the address loads anything, since it is computed for points that may not exist.
bool RunsAlong(const UOp& access, const Axis& axis);
int64_t LineElements(const UOp& access);
UOp PrefetchAt(const UOp& access, const LoopBindings& point, int64_t offset = 0);

// From a row kernel's vector loop: the same part of the next row's inputs and of this row's
// outputs.
void PrefetchRows(NestBuilder& builder, const FusedKernel& kernel, const UOp& row, const Axis& axis,
                  const UOp& position, const Lanes& lanes);

// From any vector loop: the same part of the next row that a gather or a scatter will pick.
void PrefetchIndirect(NestBuilder& builder, const Nest& nest, const LoopPlan& plan,
                      const LoopBindings& point, const UOp& position, const Lanes& lanes);

// From any vector loop: the same part of what `expression` loads at `later`, which need not exist.
void PrefetchLoads(NestBuilder& builder, const UOp& expression, const LoopBindings& later,
                   const Axis& axis, const UOp& position, const Lanes& lanes, int64_t ahead = 0);

// From any vector loop: what `loads` will read about `iterations` later. `loop` is the range of the
// loop around it, if there is one.
void PrefetchAhead(NestBuilder& builder, UOpSpan loads, const UOp& loop, const LoopBindings& point,
                   const Axis& axis, const UOp& position, const Lanes& lanes, int64_t iterations);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_CACHES_PREFETCH_H_
