#ifndef UOPD_ENGINE_LOOPS_BUILDER_NEST_BUILDER_H_
#define UOPD_ENGINE_LOOPS_BUILDER_NEST_BUILDER_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/kernel/axis.h"
#include "engine/loops/builder/vectorize.h"
#include "engine/loops/loop_nest.h"
#include "engine/symbolic/ranges.h"

namespace uopd {

// Writes a LoopNest's statements in order. Extents and conditions are simplified scalars.
class NestBuilder {
 public:
  using LoopBody = absl::FunctionRef<void(const UOp& index)>;
  using VectorBody = absl::FunctionRef<void(const UOp& position, const Lanes& lanes)>;

  // Its ranges and buffers are distinct from any in a scheduled kernel.
  NestBuilder();

  // Declares a grid of tasks, and returns the running task's coordinates. Must be called first.
  UOps Tasks(const Ints& grid);
  // Instead, makes a task of each value of one of the scheduled kernel's own ranges.
  void TasksOver(const UOp& range) { nest_.task = range; }
  // Runs `body` with `ranges` bound to the leading coordinates of `place`, unless one of those is
  // past its range's symbolic end.
  void InBatch(UOpSpan ranges, UOpSpan place, absl::FunctionRef<void(const LoopBindings&)> body);

  // Declares a GPU block's threads, just after the tasks, and returns the running one's number.
  UOp Threads(int count);
  void Barrier(int pending_copies = 0);

  void Loop(const UOp& extent, LoopBody body);
  void Loops(UOpSpan ranges, const LoopBindings& bindings,
             absl::FunctionRef<void(const LoopBindings&)> body);
  void If(const UOp& condition, absl::FunctionRef<void()> body);

  // Covers the part of an axis of `size` that starts at `begin` and is at most `length` long: whole
  // vectors, then a narrower or a masked one. `begin` and `length` are multiples of `lanes`.
  void VectorLoop(const UOp& size, const UOp& begin, int64_t length, int lanes, VectorBody body);

  // Adds one statement of stores that a Vectorizer has lowered.
  void Emit(UOps stores, Statement::Kind kind = Statement::Kind::kStore);
  // Lowers scalar stores with `vectorizer`, and adds them as one statement.
  void EmitStores(UOps stores, Vectorizer vectorizer);

  Lanes NewLanes(int count);
  UOp NewLocal(DType element, int64_t size);
  // An Index of a new register.
  UOp NewRegister(DType type);
  // Indices of `count` new registers, which are set to zero at this point.
  UOps ClearedRegisters(DType type, int count);
  // Saves `value` in a register, so that later stores do not change what it reads.
  UOp Keep(const UOp& value);

  LoopNest Finish() &&;

 private:
  void Nested(Statement::Kind kind, const UOp& control, absl::FunctionRef<void()> body);

  LoopNest nest_;
  RangeFactory ranges_;
  int32_t next_slot_;
};

// The position of each lane of a vector that starts at `first`.
UOp LanePosition(const UOp& first, const Lanes& lanes);

// Clamps `position` to the axis's last element. Does nothing if `multiple` divides the axis's size,
// since the caller then never passes the end.
UOp Clamped(const UOp& position, const Axis& axis, int64_t multiple);

// How many parts of `length` items cover `size` items.
UOp PartCount(const UOp& size, int64_t length);
// How many of `size` items are in the part numbered `part`, if each has `length`. May be negative.
UOp PartLength(const UOp& size, const UOp& part, int64_t length);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_BUILDER_NEST_BUILDER_H_
