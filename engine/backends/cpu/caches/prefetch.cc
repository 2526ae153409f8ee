#include "engine/backends/cpu/caches/prefetch.h"

#include <algorithm>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/nest.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

constexpr int64_t kLineBytes = 64;
constexpr int64_t kBeyondCacheBytes = 2 << 20;

}  // namespace

bool IsLarge(const UOp& access, int64_t bytes) {
  const DType buffer = BufferOf(access).dtype();
  return buffer.ptr_size() >= bytes / buffer.bytes();
}

bool RunsAlong(const UOp& access, const Axis& axis) {
  return !AddressOf(access).reaches(Op::kLoad) &&
         StrideOf(AddressOf(access), axis.ranges().back()) == 1;
}

int64_t LineElements(const UOp& access) { return kLineBytes / BufferOf(access).dtype().bytes(); }

UOp PrefetchAt(const UOp& access, const LoopBindings& point, int64_t offset) {
  const UOp address = IndexAdd(point(AddressOf(access)), offset);
  return Prefetch(Index(BufferOf(access), {Vectorizer().Vector(address)}));
}

void PrefetchRows(NestBuilder& builder, const FusedKernel& kernel, const UOp& row, const Axis& axis,
                  const UOp& position, const Lanes& lanes) {
  const int64_t length = axis.max_size();
  const UOp first = lanes.lane ? IndexSub(position, lanes.lane) : position;
  UOps buffers;
  UOps prefetches;
  for (const Nest& nest : kernel.nests) {
    for (const UOp& access : Concatenated(LoadsOf(nest), nest.stores)) {
      const UOp& buffer = BufferOf(access);
      if (!IsLarge(access, kBeyondCacheBytes) ||
          Linear(AddressOf(access)).ScaleOf(kernel.row) != length ||
          std::ranges::count(buffers, buffer) > 0) {
        continue;
      }
      buffers.push_back(buffer);
      for (int64_t lane = 0; lane < lanes.count(); lane += LineElements(access)) {
        const UOp address =
            Linear(first).Add(row, length).Add(lane + (access.is(Op::kLoad) ? length : 0)).Build();
        prefetches.push_back(Prefetch(Index(buffer, {Vectorizer().Vector(address)})));
      }
    }
  }
  builder.Emit(std::move(prefetches));
}

void PrefetchIndirect(NestBuilder& builder, const Nest& nest, const LoopPlan& plan,
                      const LoopBindings& point, const UOp& position, const Lanes& lanes) {
  const UOps loops = Concatenated(plan.outer, plan.serial);
  if (loops.empty() || ReductionOf(nest) || plan.vector.ranges().size() > 1) return;
  const UOp& row = loops.back();
  const UOp first = lanes.lane ? IndexSub(position, lanes.lane) : position;
  // The next row must exist, since its index is really loaded.
  Simplifier next({row}, {IndexMin(IndexAdd(row, 1), IndexAdd(RangeEnd(row), -1))});
  UOps prefetches;
  for (const UOp& load : LoadsOf(nest)) {
    const UOp& address = AddressOf(load);
    if (!address.reaches(Op::kLoad) || !IsLarge(load, kBeyondCacheBytes) ||
        StrideOf(address, plan.vector.ranges()[0]) != 1)
      continue;
    for (int64_t lane = 0; lane < lanes.count(); lane += LineElements(load)) {
      const UOp ahead = IndexAdd(plan.vector.At(first, point)(next(address)), lane);
      prefetches.push_back(Prefetch(Index(BufferOf(load), {Vectorizer().Vector(ahead)})));
    }
  }
  builder.Emit(std::move(prefetches));
}

void PrefetchLoads(NestBuilder& builder, const UOp& expression, const LoopBindings& later,
                   const Axis& axis, const UOp& position, const Lanes& lanes, int64_t ahead) {
  const LoopBindings first = axis.At(lanes.lane ? IndexSub(position, lanes.lane) : position, later);
  UOps prefetches;
  for (const UOp& load : NodesOf({expression}, Op::kLoad)) {
    if (!IsLarge(load, kBeyondCacheBytes) || !RunsAlong(load, axis)) continue;
    for (int64_t lane = 0; lane < lanes.count(); lane += LineElements(load)) {
      prefetches.push_back(PrefetchAt(load, first, ahead + lane));
    }
  }
  builder.Emit(std::move(prefetches));
}

void PrefetchAhead(NestBuilder& builder, UOpSpan loads, const UOp& loop, const LoopBindings& point,
                   const Axis& axis, const UOp& position, const Lanes& lanes, int64_t iterations) {
  for (const UOp& load : loads) {
    if (!IsLarge(load) || !RunsAlong(load, axis)) continue;
    const int64_t stride = loop ? Linear(AddressOf(load)).ScaleOf(loop) : 0;
    const int64_t ahead = stride == 0 || axis.max_size() > iterations
                              ? iterations
                              : stride * (iterations / axis.max_size());
    const LoopBindings first =
        axis.At(lanes.lane ? IndexSub(position, lanes.lane) : position, point);
    UOps prefetches;
    for (int64_t lane = 0; lane < lanes.count(); lane += LineElements(load)) {
      prefetches.push_back(PrefetchAt(load, first, ahead + lane));
    }
    builder.Emit(std::move(prefetches));
  }
}

}  // namespace uopd
