#include "engine/ir/views.h"

#include <algorithm>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"

namespace uopd {
namespace {

const UOp& Unwrap(const UOp& u, OpSet wrappers) {
  const UOp* inner = &u;
  while (inner->is(wrappers)) inner = &inner->source(0);
  return *inner;
}

MaybeUOp AccessedBuffer(const UOp& u, Op access) {
  if (!u.is(access) || !AccessIndex(u).is(Op::kIndex)) return std::nullopt;
  return IndexBuffer(AccessIndex(u));
}

bool IsValidIndex(const UOp& u) { return u.is(Op::kWhere) && IsInvalidMarker(u.source(2)); }

}  // namespace

UOp UnwrapAfter(const UOp& u) { return Unwrap(u, Op::kAfter); }

UOp UnwrapCast(const UOp& u) { return Unwrap(u, Op::kCast); }

UOp ViewBase(const UOp& u) { return Unwrap(u, ops::kMovement | Op::kMulti | Op::kDetach); }

UOp UnderlyingBuffer(const UOp& u) { return Unwrap(u, {Op::kAfter, Op::kMSelect, Op::kMStack}); }

bool HasBufferIdentity(const UOp& u) {
  return Unwrap(u, {Op::kReshape, Op::kMulti})
      .is({Op::kBuffer, Op::kBufferView, Op::kParam, Op::kRefparam, Op::kAlloc});
}

UOp EnsureContiguous(const UOp& x) {
  return x.is(Op::kContiguous) || HasBufferIdentity(x) ? x : Contiguous(x);
}

UOp AssignThrough(const UOp& target, const UOp& value, const UOp& view) {
  UOps chain;
  for (const UOp* u = &view; u->is(ops::kMovement); u = &u->source(0)) chain.push_back(*u);
  UOp moved = target;
  for (auto u = chain.rbegin(); u != chain.rend(); ++u) {
    moved = MakeDerived(u->op(), Prepend(moved, u->sources().subspan(1)), u->arg());
  }
  return Assign(moved, value);
}

MaybeUOp LoadedBuffer(const UOp& u) { return AccessedBuffer(u, Op::kLoad); }

MaybeUOp StoredBuffer(const UOp& u) { return AccessedBuffer(u, Op::kStore); }

std::optional<std::string> DeviceOf(const UOp& u) {
  if (!u.reaches(Op::kDevice)) return std::nullopt;
  const UOp* node = &u;
  while (!node->is(Op::kDevice)) {
    const UOpSpan sources = node->sources().subspan(node->is({Op::kCopy, Op::kAllreduce}) ? 1 : 0);
    node = std::ranges::find_if(sources, [](const UOp& s) { return s.reaches(Op::kDevice); });
  }
  return node->arg_as<std::string>();
}

bool IsInvalidMarker(const UOp& u) {
  const auto is_invalid = [](const UOp& lane) { return lane.is(Op::kInvalid); };
  return is_invalid(u) || (u.is(Op::kVectorize) && std::ranges::all_of(u.sources(), is_invalid));
}

UOp IndexValue(const UOp& index) { return IsValidIndex(index) ? index.source(1) : index; }

UOp IndexValidity(const UOp& index) {
  return IsValidIndex(index) ? index.source(0) : BoolConst(!IsInvalidMarker(index));
}

}  // namespace uopd
