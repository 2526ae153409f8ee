#ifndef UOPD_ENGINE_BACKENDS_CUDA_HOPPER_PIPELINE_BUILDER_H_
#define UOPD_ENGINE_BACKENDS_CUDA_HOPPER_PIPELINE_BUILDER_H_

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "engine/backends/cuda/hopper/outline.h"
#include "engine/backends/cuda/hopper/tiled_operand.h"
#include "engine/backends/gpu/target.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// Whether the target has TMA and wgmma. Later GPUs have no wgmma.
bool IsHopper(const GpuTarget& target);

// Writes a warp-specialized kernel. One thread of the block's last warpgroup, the producer, has TMA
// fill a ring of stages in local memory. The other warpgroups, the consumers, multiply them. The
// statements are an ordinary nest's, with calls on device_library.h's `Pipeline pipe` among them.
// The pipeline owns all of the local memory, so the nest must declare none.
class PipelineBuilder : public NestBuilder {
 public:
  struct Shape {
    int consumers = 0;  // Warpgroups: 1 or 2.
    int readers = 0;    // How many of them read each stage.
    int stages = 0;
    int stage_bytes = 0;
    int other_bytes = 0;  // Of local memory after the ring, from `pipe.rest()` on.
  };

  // The boxes of one operand.
  struct Boxes {
    const TiledOperand* operand = nullptr;
    int lines = 0;
    int map = 0;
  };

  // Comes just after Tasks.
  void Start(const Shape& shape);
  const UOp& thread() const { return thread_; }
  // The running warpgroup's number, in a form that the vendor's compiler knows a warp to agree on.
  const UOp& warpgroup() const { return warpgroup_; }

  // Comes before Specialize. `operand` outlives the result.
  Boxes AddTensorMap(const TiledOperand& operand, int box_lines);
  // Emits the two roles, which are the rest of the kernel.
  void Specialize(absl::FunctionRef<void()> producer, absl::FunctionRef<void()> consumer);

  // Emits a statement of CUDA C, in which {0}, {1}... stand for the scalar `operands`.
  void Call(std::string code, UOpSpan operands = {});
  // Emits the evaluation of an expression of CUDA C, and returns its value.
  UOp Read(std::string code, DType type);
  // The same for an integer that is known to lie within [least, most].
  UOp ReadIndex(std::string code, int64_t least, int64_t most);

  // Starts to copy a box to the address `to`, and to count its bytes at `barrier`. Both are CUDA C.
  void CopyBox(const Boxes& boxes, const std::string& to, const std::string& barrier,
               const UOp& line, const UOp& position, const LoopBindings& bindings);

  LoopNest Finish(std::string library, bool is_persistent) &&;

 private:
  Shape shape_;
  UOp thread_;
  UOp warpgroup_;
  HopperOutline outline_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_HOPPER_PIPELINE_BUILDER_H_
