#include "engine/backends/cuda/hopper/tiled_operand.h"

#include <cstdint>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/linear.h"
#include "engine/kernel/buffer_alignment.h"
#include "engine/kernel/size_formula.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

// A map's first two dimensions are the matrix's. A third, whose stride is the least that TMA
// allows, moves the matrix to any aligned start, so one map serves a batch with any layout.
//
// TMA reads zeros past a dimension's size, which is fixed for a launch. Where the number of lines
// varies within a launch, the second dimension has just the lines of one box. A box that should
// have n lines starts n before that dimension's end, and the third dimension makes up the
// difference.

namespace uopd {
namespace {

constexpr int64_t kElementBytes = 2;
constexpr int64_t kAlignedElements = 8;
constexpr int64_t kMostBoxLines = 256;

// The distance between consecutive points of `axis` in `address`; null unless all are the same.
UOp EvenStride(const UOp& address, const Axis& axis) {
  const UOp position = Range(axis.size(), /*id=*/INT32_MAX);
  const UOp general = axis.At(position)(address);
  LoopBindings origin;
  for (const UOp& range : NodesOf({general}, Op::kRange)) {
    if (range != position) origin = origin.With(range, IndexConst(0));
  }
  const UOp stride = IndexSub(origin.With(position, IndexConst(1))(general),
                              origin.With(position, IndexConst(0))(general));
  const UOp first = LoopBindings().With(position, IndexConst(0))(general);
  const Bounds error = Subtract(general, IndexAdd(first, IndexMul(stride, position))).bounds;
  return error.min == 0 && error.max == 0 ? stride : UOp();
}

bool IsAlignedCount(const UOp& elements) {
  return ConstInt(IndexMod(elements, kAlignedElements)) == 0;
}

SizeFormula Formula(const UOp& size) { return FormulaOf(size).value(); }

}  // namespace

bool IsEvenlySpaced(const UOp& factor, const Axis& axis) {
  return static_cast<bool>(EvenStride(AddressOf(factor), axis));
}

std::optional<TiledOperand> TiledOperand::Of(const UOp& factor, const Axis& lines,
                                             const Axis& along) {
  if (!factor.is(Op::kLoad) || IndexHasGate(AccessIndex(factor)) ||
      (factor.dtype() != dtypes::kFloat16 && factor.dtype() != dtypes::kBFloat16) ||
      !BufferOf(factor).is(Op::kParam) || !IsAligned(BufferOf(factor))) {
    return std::nullopt;
  }
  const UOp& address = AddressOf(factor);
  TiledOperand operand;
  operand.buffer_ = BufferOf(factor);
  operand.start_ = lines.At(IndexConst(0), along.At(IndexConst(0)))(address);
  operand.stride_ = EvenStride(address, lines);
  operand.length_ = along.size();
  operand.lines_ = lines.size();
  if (EvenStride(address, along) != IndexConst(1) || !operand.stride_ ||
      !FormulaOf(operand.stride_) || !FormulaOf(operand.length_) ||
      !IsAlignedCount(operand.stride_) || !IsAlignedCount(operand.start_)) {
    return std::nullopt;
  }
  // Coordinates have 32 bits.
  const auto is_small = [](const UOp& count, int64_t least) {
    return count.vmin() >= least && count.vmax() <= INT32_MAX - kMostBoxLines;
  };
  const double reach = static_cast<double>(operand.start_.vmax()) -
                       static_cast<double>(operand.start_.vmin()) +
                       (static_cast<double>(operand.lines_.vmax()) + kMostBoxLines) *
                           static_cast<double>(operand.stride_.vmax());
  const bool fits = is_small(operand.stride_, 0) && operand.stride_.vmax() > 0 &&
                    is_small(operand.length_, INT32_MIN) && is_small(operand.lines_, INT32_MIN) &&
                    reach < double{INT32_MAX} * kAlignedElements;
  return fits ? std::optional(std::move(operand)) : std::nullopt;
}

bool TiledOperand::HasFixedLines() const { return FormulaOf(lines_).has_value(); }

bool TiledOperand::IsOneMatrix() const { return HasFixedLines() && ConstInt(start_); }

// The element at which the map starts. It may be before the buffer, where nothing is read.
int64_t TiledOperand::Origin(int box_lines) const {
  return (start_.vmin() - (HasFixedLines() ? 0 : box_lines * stride_.vmax())) & -kAlignedElements;
}

TensorMap TiledOperand::Map(int box_lines) const {
  TensorMap map = {.buffer = ParamSlot(buffer_), .offset = Origin(box_lines) * kElementBytes};
  const auto add = [&](const UOp& size, const UOp& stride, int box) {
    map.dimensions.push_back({Formula(size), Formula(IndexMul(stride, kElementBytes)), box});
  };
  add(length_, IndexConst(1), kBoxWidth);
  add(HasFixedLines() ? lines_ : IndexConst(box_lines), stride_, box_lines);
  if (IsOneMatrix()) return map;
  const int64_t last = start_.vmax() + (HasFixedLines() ? 0 : lines_.vmax() * stride_.vmax());
  add(IndexConst((last - Origin(box_lines)) / kAlignedElements + 1), IndexConst(kAlignedElements),
      1);
  return map;
}

UOps TiledOperand::Coordinates(int box_lines, const UOp& line, const UOp& position,
                               const LoopBindings& bindings) const {
  if (IsOneMatrix()) return {position, line};
  const UOp start = IndexAdd(bindings(start_), -Origin(box_lines));
  if (HasFixedLines()) return {position, line, IndexDiv(start, kAlignedElements)};
  const UOp missing =
      IndexMin(IndexMax(IndexSub(IndexAdd(line, box_lines), bindings(lines_)), IndexConst(0)),
               IndexConst(box_lines));
  return {position, missing,
          IndexDiv(IndexAdd(start, IndexMul(IndexSub(line, missing), stride_)), kAlignedElements)};
}

UOps TiledOperand::Arguments() const {
  UOps sizes = {stride_, length_};
  if (HasFixedLines()) sizes.push_back(lines_);
  return Concatenated({buffer_}, NodesOf(sizes, Op::kDefineVar));
}

}  // namespace uopd
