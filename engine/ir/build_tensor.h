#ifndef UOPD_ENGINE_IR_BUILD_TENSOR_H_
#define UOPD_ENGINE_IR_BUILD_TENSOR_H_

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "engine/ir/build_value.h"
#include "engine/ir/uop.h"

// Constructors of tensor-level nodes.

namespace uopd {

// A shape or a list of offsets, written with nodes, integers or both.
class Dims {
 public:
  // NOLINTBEGIN(google-explicit-constructor): this type exists to be converted to.
  struct Dim {
    Dim(UOp node) : node(std::move(node)) {}
    Dim(int64_t size) : node(IndexConst(size)) {}
    UOp node;
  };

  Dims() = default;
  Dims(std::initializer_list<Dim> dims) {
    for (const Dim& dim : dims) nodes_.push_back(dim.node);
  }
  template <typename Container>
    requires std::convertible_to<typename Container::value_type, Dim>
  Dims(const Container& dims) {
    for (const auto& dim : dims) nodes_.push_back(Dim(dim).node);
  }
  // NOLINTEND(google-explicit-constructor)

  const UOps& nodes() const { return nodes_; }

 private:
  UOps nodes_;
};

UOp Reshape(const UOp& x, const Dims& shape);
UOp Expand(const UOp& x, const Dims& shape);
UOp Permute(const UOp& x, Ints order);
UOp Pad(const UOp& x, const Dims& offsets, const Dims& shape);
UOp Shrink(const UOp& x, const Dims& offsets, const Dims& shape);
// One flag for each axis.
UOp Flip(const UOp& x, Ints flags);
UOp Concat(UOpSpan parts, int64_t axis);
UOp Iota(const Dims::Dim& length, DType dtype = dtypes::kIndex);
// `axes` may come in any order.
UOp ReduceAxis(Op op, const UOp& x, Ints axes);

UOp Contiguous(const UOp& x, Hints hints = {});
UOp ContiguousBackward(const UOp& x);
UOp Detach(const UOp& x);
UOp Precast(const UOp& x);
UOp Assign(const UOp& target, const UOp& value);

// `device` is a Device node.
UOp Copy(const UOp& x, const UOp& device);
UOp Allreduce(Op op, const UOp& x, const UOp& device);
UOp Multi(const UOp& x, int64_t axis);
UOp MStack(UOpSpan shards);
UOp MSelect(const UOp& x, int64_t device_index);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_BUILD_TENSOR_H_
