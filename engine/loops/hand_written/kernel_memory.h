#ifndef UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_MEMORY_H_
#define UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_MEMORY_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/ir/traverse.h"
#include "engine/ir/uop.h"
#include "engine/loops/loop_nest.h"

namespace uopd {

// Elements of a Param, a Binary or a buffer from KernelMemory.
struct Pointer {
  UOp buffer;
  UOp position;
  UOp gate;       // Null if it is always open.
  int lanes = 1;  // Its share of a PtrCat.
};

// `a` and `b`, of which either may be null for true, or a scalar where the other is a vector.
UOp BothGates(const UOp& a, const UOp& b);
// `pointer`, `offset` elements on.
Pointer Advance(Pointer pointer, const UOp& offset);

// Replaces the expressions of `body` by the sources of `rewrite(a Group of them)`.
void RewriteStatements(std::vector<Statement>& body, absl::FunctionRef<UOp(const UOp&)> rewrite);

// The storage of a hand-written kernel, and the guards that keep each access inside it.
class KernelMemory {
 public:
  // `thread` numbers the threads of a GPU block, and is null if a task has only one.
  explicit KernelMemory(UOp thread) : thread_(std::move(thread)) {}

  // The Index of a register that nothing else uses.
  UOp NewRegister(DType type);
  // A DefineLocal. With a void `element`, it takes the type of its first access.
  absl::StatusOr<UOp> NewBuffer(DType element, int64_t size, bool starts_zeroed);

  // An Index for a value of `type` at `pointer`, gated further unless it is proven in bounds. If
  // the access `always_happens`, being certainly out of bounds is INVALID_ARGUMENT.
  absl::StatusOr<UOp> Address(Pointer pointer, DType type, bool always_happens);
  // Keeps `buffer` in memory, for code that takes its address.
  void Escape(const UOp& buffer);

  // Makes `buffer` one for all of a block's threads. Otherwise each has its own.
  void Share(const UOp& buffer);
  bool FitsRegisters() const;

  // Moves into registers each buffer that is only reached at constant positions, and zeroes the
  // others that ask for it at the start of `body`.
  void Finish(std::vector<Statement>& body) const;

 private:
  struct Buffer {
    UOp node;
    bool starts_zeroed = false;
    bool fits_registers = true;
    bool is_shared = false;
  };

  Statement Zeroing(const Buffer& buffer) const;
  UOp Relocated(const UOp& node, UOpSpan sources) const;

  UOp thread_;
  int32_t registers_ = 0;
  std::vector<Buffer> buffers_;  // By slot.
  int64_t bytes_ = 0;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_MEMORY_H_
