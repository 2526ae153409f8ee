#ifndef UOPD_ENGINE_LOOPS_LOOP_NEST_H_
#define UOPD_ENGINE_LOOPS_LOOP_NEST_H_

#include <any>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/ir/build_kernel.h"
#include "engine/ir/uop.h"

namespace uopd {

// Structured control flow around pure kernel-level expressions. A statement behaves as if it
// evaluated its expressions afresh when reached; sharing and hoisting are the linearizer's job.
//
// Expressions use ALU ops, Cast, Bitcast, Const (a vector one is a splat), VConst, Range,
// DefineVar, Load, Vectorize, Gep and Cat, at any number of lanes, and Reduce with no Ranges, which
// folds a vector's lanes in a fixed order. Memory is reached by Index(buffer, one flat index,
// optional gate), where the buffer is a Param, a DefineLocal or a DefineReg. A DefineReg holds
// values of its base type, which may be a vector, and takes only constant indices and no gate.
struct Statement {
  enum class Kind : uint8_t {
    kLoop,   // Runs `body` for each value of the Range `control`. Its end may be any expression.
    kIf,     // Runs `body` if the scalar `control` holds.
    kStore,  // Evaluates every one of `stores`' operands, then writes them all, in order.

    // For GPUs.
    kCopy,     // A kStore of Loads to a DefineLocal, which may finish as late as a kBarrier.
    kBarrier,  // Waits for the block's threads and their accesses to any memory. All must reach it.
  };
  Kind kind = Kind::kStore;
  UOp control;
  std::vector<Statement> body;
  UOps stores;
  // For a kBarrier. The kCopy statements between two barriers are a group, and this many of the
  // latest groups may still be under way after it.
  int pending_copies = 0;
};

// A Store of nothing, which only asks for the cache line at a scalar `index`. That may be anywhere.
inline UOp Prefetch(const UOp& index) { return Store(index, Noop()); }
inline bool IsPrefetch(const UOp& access) {
  return access.is(Op::kStore) && access.source(1).is(Op::kNoop);
}

// One kernel, ready for a code generator. Param and DefineVar slots are its arguments' positions.
// Params overlap no other Param that is written, unless they share a nonzero alias group.
struct LoopNest {
  std::string name;
  UOp task;  // A Thread Range with a constant end; `body` runs once for each value.
  // On a GPU a task is a block, and this Local Range, with a constant end, numbers its threads.
  // They share each DefineLocal. Warps are runs of 32 threads; a Wmma has PTX's layout for
  // mma.sync.
  UOp thread;
  std::vector<Statement> body;
  // Params that are stored in whole cache lines and never loaded. A CPU may write past its caches.
  UOps streamed;
  int64_t task_cost = 0;
  // If above 1, `task` also numbers parts of tasks, as engine/program/task_parts.h lays down.
  int64_t most_parts = 1;
  int64_t repeated_cost = 0;
  int64_t flops = 0;
  int64_t bytes_accessed = 0;
  // On a GPU, asks the vendor's compiler to avoid spills even if fewer blocks then run at once.
  bool prefers_registers = false;
  // If set, an expression of the variables: whole tasks from this number on do nothing.
  UOp needed_tasks;
  // If set, the kernel's outline is written in the back end's own language, and `body` is a
  // function that it calls. Only that back end knows the type.
  std::any outline;

  int64_t whole_tasks() const { return (task.vmax() + 1) / (most_parts * most_parts); }
};

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_LOOP_NEST_H_
