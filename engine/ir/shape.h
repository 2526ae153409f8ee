#ifndef UOPD_ENGINE_IR_SHAPE_H_
#define UOPD_ENGINE_IR_SHAPE_H_

#include <cstdint>
#include <optional>

#include "engine/ir/uop.h"

namespace uopd {

// The shape of a node with these valid fields. It is a source's shape, the tail of `sources`, or
// all of `storage`, which is otherwise left empty.
UOpSpan InferShape(Op op, DType dtype, UOpSpan sources, const Arg& arg, UOps& storage);

// The sum and product of two dimensions, as a Const where both are.
UOp AddDimensions(const UOp& a, const UOp& b);
UOp MultiplyDimensions(const UOp& a, const UOp& b);

UOp ElementCount(UOpSpan shape);

// The count with every dimension at its largest; none if that overflows.
std::optional<int64_t> MaxElementCount(UOpSpan shape);

// Symbolic dimensions are compared as polynomials in their variables. Two that differ only in
// other terms, such as quotients, are taken to be the same unless their bounds say otherwise.
bool SameDimension(const UOp& a, const UOp& b);
bool SameShape(UOpSpan a, UOpSpan b);

// None if a dimension is symbolic.
std::optional<Ints> ConstantShape(UOpSpan shape);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_SHAPE_H_
