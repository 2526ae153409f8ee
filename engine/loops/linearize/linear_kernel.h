#ifndef UOPD_ENGINE_LOOPS_LINEARIZE_LINEAR_KERNEL_H_
#define UOPD_ENGINE_LOOPS_LINEARIZE_LINEAR_KERNEL_H_

#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/ir/uop.h"

namespace uopd {

// An instruction's position in LinearKernel::instructions, which names its result.
using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;

// Each comment gives (operands; immediate).
struct Instruction {
  enum class Kind : uint8_t {
    // `op` on the operands. `node`, if there is one, has the payload and the operands' bounds. A
    // Gep with two operands picks lanes from the two together.
    kCompute,
    kTaskBegin,  // The first task of this call; there is at least one.
    kTaskEnd,
    kVariable,   // (; slot)
    kParameter,  // (; slot): an address.
    kScratch,    // (; byte offset): an address.
    kData,       // The address of the bytes of `node`, a Binary.
    kOffset,     // (address, bytes): an address.
    // (address, vector of indices, gate, value; bytes to add to the address). All operands but the
    // address may be kNoValue. A load's value is its result where the gate is false. `node` is the
    // Index, and `dtype` that of the value. A store of void is a prefetch.
    kLoad,
    kStore,
    kLoop,       // Runs at least once. Its kInduction and kCarry instructions come next.
    kInduction,  // (first value; step)
    kCarry,      // (first value, value at the end of the previous iteration)
    kEndLoop,    // (kInduction, limit): leaves if the next step would bring the one to the other.
    kExit,       // (value): as the loop before left it.
    kIf,         // (condition)
    kEndIf,
    kMerge,  // (value if the kIf before was skipped, value if it ran)

    // For GPUs, where kTaskBegin is the block.
    kThread,
    kBarrier,       // (; Statement::pending_copies)
    kCopy,          // (target address, source address, gate or kNoValue): one `dtype`, or zeros.
    kLoadMatrices,  // A kLoad that is the operand of Intrinsic::kMatrices.
    kLoadTransposedMatrices,
  };

  Kind kind = Kind::kCompute;
  Op op = Op::kNoop;
  DType dtype;
  absl::InlinedVector<ValueId, 4> operands;
  int64_t immediate = 0;
  UOp node;
};

// A kernel in static single assignment form, in the order in which it should run. If it has
// several tasks, the outermost loop is over them.
struct LinearKernel {
  std::vector<Instruction> instructions;
  int64_t scratch_bytes = 0;
  UOps streamed;  // As in its LoopNest.
};

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_LINEARIZE_LINEAR_KERNEL_H_
