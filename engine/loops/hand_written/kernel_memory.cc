#include "engine/loops/hand_written/kernel_memory.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build_kernel.h"
#include "engine/ir/build_value.h"
#include "engine/ir/print.h"

namespace uopd {
namespace {

constexpr int64_t kMostBytes = int64_t{1} << 36;
constexpr size_t kMostBuffersOfABlock = 1000;  // Later slots are for an emulated Wmma.
constexpr int kLargestElement = 8 * DType::kMaxLanes;

UOp Spread(const UOp& x, int lanes) { return x.dtype().is_vector() ? x : Broadcast(x, lanes); }

// Whether a position reaches both of its bounds: it is affine in distinct loops of fixed length.
bool ReachesItsBounds(const UOp& position) {
  UOpSet seen;
  for (UOps pending = {position}; !pending.empty();) {
    const UOp u = std::move(pending.back());
    pending.pop_back();
    if (u.vmin() == u.vmax() || u.is(Op::kVConst)) continue;
    if (!seen.insert(u).second) return false;
    if (u.is(Op::kRange) && ConstInt(RangeEnd(u))) continue;
    const bool scales = u.is(Op::kMul) && (ConstInt(u.source(0)) || ConstInt(u.source(1)));
    if (u.dtype().is_vector() || (!scales && !u.is({Op::kAdd, Op::kSub}))) return false;
    pending.insert(pending.end(), u.sources().begin(), u.sources().end());
  }
  return true;
}

void CollectRoots(std::vector<Statement>& body, std::vector<UOp*>& roots) {
  for (Statement& statement : body) {
    if (statement.control) roots.push_back(&statement.control);
    for (UOp& store : statement.stores) roots.push_back(&store);
    CollectRoots(statement.body, roots);
  }
}

}  // namespace

UOp BothGates(const UOp& a, const UOp& b) {
  if (!a || !b) return a ? a : b;
  const int lanes = std::max(a.dtype().lanes(), b.dtype().lanes());
  return Spread(a, lanes) & Spread(b, lanes);
}

Pointer Advance(Pointer pointer, const UOp& offset) {
  const int lanes = std::max(pointer.position.dtype().lanes(), offset.dtype().lanes());
  pointer.position = pointer.position == IndexConst(0)
                         ? offset
                         : Spread(pointer.position, lanes) + Spread(offset, lanes);
  return pointer;
}

void RewriteStatements(std::vector<Statement>& body, absl::FunctionRef<UOp(const UOp&)> rewrite) {
  std::vector<UOp*> roots;
  CollectRoots(body, roots);
  UOps nodes;
  for (const UOp* root : roots) nodes.push_back(*root);
  const UOp all = rewrite(Group(nodes));
  for (size_t i = 0; i < roots.size(); ++i) *roots[i] = all.source(i);
}

UOp KernelMemory::NewRegister(DType type) {
  return Index(DefineReg(registers_++, type, 1), {IndexConst(0)});
}

absl::StatusOr<UOp> KernelMemory::NewBuffer(DType element, int64_t size, bool starts_zeroed) {
  const int element_bytes = element.is_void() ? kLargestElement : element.bytes();
  if (size < 0 || size > (kMostBytes - bytes_) / element_bytes) {
    return absl::InvalidArgumentError("the kernel's own storage exceeds 64 GiB");
  }
  if (thread_ && buffers_.size() == kMostBuffersOfABlock) {
    return absl::InvalidArgumentError("the kernel has too many buffers of its own");
  }
  bytes_ += size * element_bytes;
  buffers_.push_back({.node = DefineLocal(static_cast<int32_t>(buffers_.size()), element, size),
                      .starts_zeroed = starts_zeroed});
  return buffers_.back().node;
}

void KernelMemory::Escape(const UOp& buffer) {
  if (buffer.is(Op::kDefineLocal)) buffers_[ParamSlot(buffer)].fits_registers = false;
}

void KernelMemory::Share(const UOp& buffer) {
  if (!thread_) return;
  Escape(buffer);
  buffers_[ParamSlot(buffer)].is_shared = true;
}

bool KernelMemory::FitsRegisters() const {
  return std::ranges::all_of(buffers_, &Buffer::fits_registers);
}

absl::StatusOr<UOp> KernelMemory::Address(Pointer pointer, DType type, bool always_happens) {
  auto& [buffer, position, gate, share] = pointer;
  const int64_t size = buffer.dtype().ptr_size();
  if (buffer.dtype().base().is_void()) {
    UOp& typed = buffers_[ParamSlot(buffer)].node;
    if (typed == buffer) typed = DefineLocal(ParamSlot(buffer), type, size);
    buffer = typed;
  }
  const DType element = buffer.dtype().base();
  const bool gathers = position.dtype().is_vector();
  const auto fits = [&](const UOp& u) {
    return !u || !u.dtype().is_vector() || u.dtype().lanes() == type.lanes();
  };
  if (element.scalar() != type.scalar() || !fits(position) || !fits(gate) ||
      (element.is_vector() && (element != type || gathers))) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot access ", buffer.dtype().ToString(), " here as ", type.ToString()));
  }

  if (!gathers && position.vmin() == position.vmax()) position = IndexConst(position.vmin());
  const int count = gathers ? 1 : type.lanes() / element.lanes();
  if (position.vmin() < 0 || position.vmax() > size - count) {
    if (always_happens && !gate && ReachesItsBounds(position)) {
      return absl::InvalidArgumentError(
          absl::StrCat("is out of bounds: it takes ", count, " elements at positions ",
                       position.vmin(), " to ", position.vmax(), " of a buffer of ", size));
    }
    Scalars steps;
    for (int i = 0; i < count; ++i) steps.emplace_back(i);
    const UOp each =
        count > 1 ? Broadcast(position, count) + VConst(dtypes::kIndex, steps) : position;
    gate = BothGates(gate, Lt(Cast(each, dtypes::kUInt64), size));
  }
  if (gate || !ConstInt(position) || element != type) Escape(buffer);
  return Index(buffer, {position}, gate);
}

Statement KernelMemory::Zeroing(const Buffer& buffer) const {
  const DType element = buffer.node.dtype().base();
  const int64_t size = buffer.node.dtype().ptr_size();
  const int lanes = !element.is_vector() && !buffer.is_shared && size % 8 == 0 ? 8 : 1;
  const int64_t threads = buffer.is_shared ? RangeEnd(thread_).vmax() : 1;
  const UOp i = Range((size / lanes + threads - 1) / threads, -2);
  const UOp position = buffer.is_shared ? i * threads + thread_ : i * lanes;
  const UOp index =
      Index(buffer.node, {position}, size % threads != 0 ? Lt(position, size) : UOp());
  return {.kind = Statement::Kind::kLoop,
          .control = i,
          .body = {{.stores = {Store(index, Const(element.Vec(element.lanes() * lanes), 0))}}}};
}

// `node` on new sources, with each buffer where it finally lives.
UOp KernelMemory::Relocated(const UOp& node, UOpSpan sources) const {
  if (!node.is({Op::kIndex, Op::kGetaddr}) || !sources[0].is(Op::kDefineLocal)) {
    return node.WithSources(sources);
  }
  const auto slot = static_cast<size_t>(ParamSlot(sources[0]));
  if (slot >= buffers_.size() || buffers_[slot].is_shared) return node.WithSources(sources);
  const DType element = sources[0].dtype().base();
  const int64_t size = sources[0].dtype().ptr_size();
  UOps moved(sources.begin(), sources.end());
  if (buffers_[slot].fits_registers) {
    moved[0] = DefineReg(registers_ + ParamSlot(sources[0]), element, size);
  } else if (thread_) {
    moved[0] = DefineLocal(ParamSlot(sources[0]), element, size * RangeEnd(thread_).vmax());
    if (node.is(Op::kGetaddr)) {
      return Getaddr(moved[0]) + Cast(thread_ * (size * element.bytes()), dtypes::kUInt64);
    }
    moved[1] = Advance({.position = moved[1]}, thread_ * size).position;
  }
  return MakeDerived(node.op(), moved);
}

void KernelMemory::Finish(std::vector<Statement>& body) const {
  std::vector<Statement> start;
  for (const Buffer& buffer : buffers_) {
    if (!buffer.fits_registers && buffer.starts_zeroed && !buffer.node.dtype().base().is_void()) {
      start.push_back(Zeroing(buffer));
    }
  }
  if (std::ranges::any_of(buffers_, &Buffer::is_shared)) {
    start.push_back({.kind = Statement::Kind::kBarrier});
  }
  body.insert(body.begin(), start.begin(), start.end());
  RewriteStatements(body, [&](const UOp& all) {
    return Transform(
        all, [](const UOp& node) { return node.reaches(Op::kDefineLocal) ? UOp() : node; },
        [&](const UOp& node, UOpSpan sources) { return Relocated(node, sources); });
  });
}

}  // namespace uopd
