#ifndef UOPD_ENGINE_BACKENDS_CUDA_HOPPER_TILED_OPERAND_H_
#define UOPD_ENGINE_BACKENDS_CUDA_HOPPER_TILED_OPERAND_H_

#include <optional>

#include "engine/ir/uop.h"
#include "engine/kernel/axis.h"
#include "engine/program/program.h"

namespace uopd {

// The elements in one line of a box that TMA copies, which fill the 128-byte swizzle.
inline constexpr int kBoxWidth = 64;
inline constexpr int kBoxLineBytes = 128;

// A float16 or bfloat16 matrix that TMA can copy: lines of consecutive elements, at a fixed stride.
//
//   x[head / 4 * 65536 + i * 128 + j]   has lines along j, a stride of 128, and starts at the rest
//
// Where it starts, and how many lines it has, may depend on any other Ranges, such as a batch's.
class TiledOperand {
 public:
  // None unless `factor` is such a Load, and all of its lines start on 16-byte boundaries.
  static std::optional<TiledOperand> Of(const UOp& factor, const Axis& lines, const Axis& along);

  // For boxes of `box_lines` lines.
  TensorMap Map(int box_lines) const;
  // The coordinates in that map, innermost first, of the box whose first element is at `line` and
  // `position`. `bindings` has the other Ranges. What is outside the matrix reads as zero.
  UOps Coordinates(int box_lines, const UOp& line, const UOp& position,
                   const LoopBindings& bindings) const;

  // The Param and the variables that the map depends on.
  UOps Arguments() const;

 private:
  TiledOperand() = default;

  bool HasFixedLines() const;
  bool IsOneMatrix() const;
  int64_t Origin(int box_lines) const;

  UOp buffer_;
  // These count elements.
  UOp start_;
  UOp stride_;
  UOp length_;
  UOp lines_;
};

// Whether consecutive points of `axis` are a fixed distance apart in the Load `factor`.
bool IsEvenlySpaced(const UOp& factor, const Axis& axis);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_HOPPER_TILED_OPERAND_H_
