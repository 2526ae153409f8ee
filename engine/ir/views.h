#ifndef UOPD_ENGINE_IR_VIEWS_H_
#define UOPD_ENGINE_IR_VIEWS_H_

#include <optional>
#include <string>

#include "engine/ir/uop.h"

// What lies under the nodes that only wrap another.

namespace uopd {

UOp UnwrapAfter(const UOp& u);
UOp UnwrapCast(const UOp& u);

// Under any movement ops, Multi and Detach: the node that has the elements.
UOp ViewBase(const UOp& u);
// Under any After, MSelect and MStack; of an MStack, its first shard's.
UOp UnderlyingBuffer(const UOp& u);

// Whether `u` is a buffer, or Reshapes and Multis of one, and so is contiguous already.
bool HasBufferIdentity(const UOp& u);
// Contiguous(x), or `x` if it is one or has a buffer's identity.
UOp EnsureContiguous(const UOp& x);

// An Assign to `target` as seen through the chain of movement ops that ends in `view`.
UOp AssignThrough(const UOp& target, const UOp& value, const UOp& view);

// Each is empty unless `u` is that op, with an Index for its address.
MaybeUOp LoadedBuffer(const UOp& u);
MaybeUOp StoredBuffer(const UOp& u);

// The name of a Device, of a Buffer's or of a Copy's destination; for any other node, that of its
// first source that has one.
std::optional<std::string> DeviceOf(const UOp& u);

// Invalid, or a vector of nothing else.
bool IsInvalidMarker(const UOp& u);
// The two parts of a ValidIndex. Any other index is itself, and is always valid.
UOp IndexValue(const UOp& index);
UOp IndexValidity(const UOp& index);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_VIEWS_H_
