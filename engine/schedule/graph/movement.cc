#include "engine/schedule/graph/movement.h"

#include <algorithm>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// A product of dimensions, in a form that equal products share.
struct Product {
  uint64_t constant = 1;
  UOps factors;

  void Multiply(const UOp& size) {
    UOps pending = {size};
    constexpr size_t kMaxFactors = 64;
    while (!pending.empty()) {
      const UOp factor = std::move(pending.back());
      pending.pop_back();
      if (const auto value = ConstInt(factor)) {
        constant *= static_cast<uint64_t>(*value);
      } else if (factor.is(Op::kMul) && factors.size() < kMaxFactors) {
        pending.insert(pending.end(), factor.sources().begin(), factor.sources().end());
      } else {
        factors.push_back(factor);
      }
    }
    std::ranges::sort(factors, {}, &UOp::content_hash);
  }

  friend bool operator==(const Product&, const Product&) = default;
};

bool IsOne(const UOp& size) { return ConstInt(size) == 1; }

}  // namespace

bool IndexMaps::IsEmpty(const UOp& tensor) {
  return std::ranges::any_of(
      tensor.shape(), [&](const UOp& size) { return size.vmax() <= 0 || Size(size).vmax() <= 0; });
}

// The two shapes are cut into the smallest groups of axes with equal products. Only within a group
// are indices flattened and divided again.
Position IndexMaps::Reshaped(Position position, UOpSpan from, UOpSpan to) {
  absl::InlinedVector<Product, 8> prefixes(to.size() + 1);
  for (size_t j = 0; j < to.size(); ++j) {
    prefixes[j + 1] = prefixes[j];
    prefixes[j + 1].Multiply(Size(to[j]));
  }
  UOps indices(to.size(), IndexConst(0));
  size_t done = 0;
  UOp flat;
  const auto spread = [&](size_t end) {
    while (done < end && IsOne(Size(to[done]))) ++done;
    UOp stride = IndexConst(1);
    for (size_t j = end; j-- > done;) {
      const UOp size = Size(to[j]);
      if (IsOne(size)) continue;
      const UOp quotient = j + 1 == end ? flat : IndexDiv(flat, stride);
      indices[j] = j == done ? quotient : IndexMod(quotient, size);
      stride = IndexMul(stride, size);
    }
    done = end;
    flat = {};
  };
  Product prefix;
  for (size_t i = 0; i < from.size(); ++i) {
    const UOp size = Size(from[i]);
    if (IsOne(size)) continue;
    flat = flat ? IndexAdd(IndexMul(flat, size), position.indices[i]) : position.indices[i];
    prefix.Multiply(size);
    const auto* match = std::find(prefixes.begin() + done, prefixes.end(), prefix);
    if (match != prefixes.end()) spread(match - prefixes.begin());
  }
  if (flat) spread(to.size());
  // A shape with two negative dimensions is empty, although its product is positive.
  const auto may_be_negative = [&](const UOp& size) { return Size(size).vmin() < 0; };
  position.unchecked |= prefix != prefixes.back() || std::ranges::count_if(to, may_be_negative) > 1;
  position.indices = std::move(indices);
  return position;
}

Position IndexMaps::ToSource(const UOp& view, Position position) {
  const UOpSpan source_shape = view.source(0).shape();
  if (view.is(Op::kReshape)) return Reshaped(std::move(position), view.shape(), source_shape);
  if (view.is(Op::kBufferView)) {
    position.indices[0] = IndexAdd(position.indices[0], view.arg_as<ViewArg>().offset);
    return position;
  }
  UOps indices(source_shape.size());
  for (size_t axis = 0; axis < source_shape.size(); ++axis) {
    UOp index = position.indices[axis];
    if (view.is(Op::kPermute)) {
      indices[view.arg_as<Ints>()[axis]] = std::move(index);
      continue;
    }
    const UOp size = Size(view.shape()[axis]);
    const UOp source_size = Size(source_shape[axis]);
    // A load may be hoisted out of the loop over this axis, and then it runs even if the axis is
    // empty.
    const bool may_be_empty = size.vmin() < 1;
    if (view.is(Op::kFlip)) {
      if (view.arg_as<Ints>()[axis] != 0) {
        index = IndexSub(IndexAdd(size, -1), index);
        position.unchecked |= may_be_empty;
      }
    } else if (view.is(Op::kExpand)) {
      position.unchecked |= size != source_size && !IsOne(source_size);
    } else if (const UOp offset = Size(MovementOffsets(view)[axis]);
               size == source_size && ConstInt(offset) == 0) {
      // The axis is whole.
    } else if (view.is(Op::kPad)) {
      index = IndexSub(index, offset);
      const UOp gate = Conjoin(position.gate, InRange(index, source_size));
      position.gate = gate.vmin() == 1 ? UOp() : gate;
    } else {
      index = IndexAdd(index, offset);
      position.unchecked |= offset.vmin() < 0 ||
                            IndexLess(source_size, IndexAdd(offset, size)).vmax() == 1 ||
                            (may_be_empty && offset.vmax() > source_size.vmax() - size.vmax());
    }
    indices[axis] = IsOne(source_size) ? IndexConst(0) : std::move(index);
  }
  position.indices = std::move(indices);
  return position;
}

}  // namespace uopd
