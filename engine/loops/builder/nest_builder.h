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

  // Declares the tasks as a grid, once and first, and returns the running one's place in it.
  UOps Tasks(const Ints& grid);
  // Runs `body` with `ranges` at the first indices of `place`, if they are within them.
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

  // One statement of stores that are lowered already.
  void Emit(UOps stores, Statement::Kind kind = Statement::Kind::kStore);
  // The same for scalar ones.
  void EmitStores(UOps stores, Vectorizer vectorizer);

  Lanes NewLanes(int count);
  UOp NewLocal(DType element, int64_t size);
  // An Index of a new register.
  UOp NewRegister(DType type);
  // The same for several, which are set to zero here.
  UOps ClearedRegisters(DType type, int count);
  // `value` as it is at this point, whatever is stored later.
  UOp Keep(const UOp& value);

  LoopNest Finish() &&;

 private:
  void Nested(Statement::Kind kind, const UOp& control, absl::FunctionRef<void()> body);

  LoopNest nest_;
  RangeFactory ranges_;
  int32_t next_slot_;
};

// first + the lane's number.
UOp LanePosition(const UOp& first, const Lanes& lanes);

// `position`, or the axis's last if it is beyond that, which it can't be if `multiple` divides the
// axis.
UOp Clamped(const UOp& position, const Axis& axis, int64_t multiple);

UOp PartCount(const UOp& size, int64_t length);
// How many of `size` items are in the part numbered `part`, if each has `length`. May be negative.
UOp PartLength(const UOp& size, const UOp& part, int64_t length);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_BUILDER_NEST_BUILDER_H_
