#include "engine/loops/linearize/accesses.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/print.h"
#include "engine/kernel/partial_buffers.h"
#include "engine/loops/intrinsic.h"
#include "engine/loops/linearize/linearize.h"
#include "engine/program/status_macros.h"

namespace uopd {

absl::Status Malformed(const UOp& node, absl::string_view cause) {
  return absl::InternalError(absl::StrCat("loop nest: ", Describe(node), " ", cause));
}

ByteOffset SplitIndex(const UOp& index, uint64_t element_bytes) {
  ByteOffset offset;
  absl::InlinedVector<std::pair<UOp, uint64_t>, 8> pending = {{index, element_bytes}};
  // A sum that shares its operands has exponentially many paths.
  for (int budget = 128; !pending.empty(); --budget) {
    const auto [u, scale] = std::move(pending.back());
    pending.pop_back();
    const bool splits = budget > 0 && u.dtype().bytes() == 8;
    if (const std::optional<int64_t> value = ConstInt(u)) {
      offset.constant += scale * *value;
    } else if (splits && u.is({Op::kAdd, Op::kSub})) {
      pending.emplace_back(u.source(1), u.is(Op::kSub) ? -scale : scale);
      pending.emplace_back(u.source(0), scale);
    } else if (splits && u.is(Op::kMul) && ConstInt(u.source(1))) {
      pending.emplace_back(u.source(0), scale * u.source(1).vmin());
    } else if (splits && u.is(Op::kMul) && ConstInt(u.source(0))) {
      pending.emplace_back(u.source(1), scale * u.source(0).vmin());
    } else {
      offset.terms.emplace_back(u, scale);
    }
  }
  return offset;
}

AliasClass AliasClassOf(const UOp& buffer) {
  if (buffer.is(Op::kBinary)) return {Op::kBinary, 0};
  const auto& arg = buffer.arg_as<ParamArg>();
  return {buffer.op(), arg.alias_group != 0 ? int64_t{arg.alias_group} << 32 : arg.slot};
}

bool IsRegisterAccess(const UOp& access) {
  return IndexBuffer(AccessIndex(access)).is(Op::kDefineReg);
}

Register RegisterOf(const UOp& access) {
  const UOp& index = AccessIndex(access);
  return {IndexBuffer(index), IndexIndices(index)[0].vmin()};
}

bool HasValue(const UOp& access) { return access.sources().size() > 1 && !IsPrefetch(access); }

DType AccessType(const UOp& access) {
  return access.is(Op::kLoad) ? access.dtype() : StoreValue(access).dtype();
}

absl::Status CheckAccess(const UOp& access) {
  const UOp& index = AccessIndex(access);
  if (!index.is(Op::kIndex) || IndexIndices(index).size() != 1) {
    return Malformed(access, "needs an Index with one flat position");
  }
  const UOp& buffer = IndexBuffer(index);
  const UOp& position = IndexIndices(index)[0];
  const DType type = AccessType(access);
  if (buffer.is(Op::kDefineReg)) {
    if (ConstInt(position) && !IndexHasGate(index) && type == buffer.dtype().base()) {
      return absl::OkStatus();
    }
    return Malformed(access, "of a register needs its type, a constant position and no gate");
  }
  const auto fits = [&](const UOp& u) {
    return !u || u.dtype().lanes() == 1 || u.dtype().lanes() == type.lanes();
  };
  if (!buffer.is(kMemory)) return Malformed(buffer, "is not a kernel's buffer");
  if (!fits(position) || !fits(IndexGate(index))) return Malformed(access, "has unequal lanes");
  return absl::OkStatus();
}

bool LoadsMatrices(const UOp& node) {
  const std::optional<Intrinsic> intrinsic = IntrinsicOf(node);
  return intrinsic == Intrinsic::kMatrices || intrinsic == Intrinsic::kTransposedMatrices;
}

bool IsPlainCopy(const UOp& store) {
  const UOp& load = StoreValue(store);
  if (!load.is(Op::kLoad) || LoadAlt(load) || IndexHasGate(AccessIndex(store))) return false;
  return std::ranges::all_of(UOps{store, load}, [](const UOp& access) {
    return CheckAccess(access).ok() && !IsRegisterAccess(access) &&
           std::ranges::none_of(AccessIndex(access).sources(),
                                [](const UOp& u) { return u.dtype().is_vector(); });
  });
}

bool StaysInBounds(const UOp& load) {
  const UOp& index = AccessIndex(load);
  if (IsPartial(IndexBuffer(index))) return false;
  const UOp& position = IndexIndices(index)[0];
  const DType buffer = IndexBuffer(index).dtype();
  const int64_t count =
      position.dtype().is_vector() ? 1 : (load.dtype().bytes() - 1) / buffer.bytes() + 1;
  return position.vmin() >= 0 && position.vmax() <= buffer.ptr_size() - count;
}

absl::Status Summarize(const std::vector<Statement>& body, BodySummary& summary, int nesting) {
  if (nesting > kMaxNesting) return absl::InternalError("loop nest: nested too deeply");
  for (const Statement& statement : body) {
    summary.has_loop |= statement.kind == Statement::Kind::kLoop && statement.control.vmax() > 0;
    if (statement.kind == Statement::Kind::kBarrier) summary.memory.insert(kAllMemory);
    UOPD_RETURN_IF_ERROR(Summarize(statement.body, summary, nesting + 1));
    for (const UOp& store : statement.stores) {
      if (store.is(Op::kCustom)) {
        summary.memory.insert(kAllMemory);
        continue;
      }
      if (!store.is(Op::kStore)) return Malformed(store, "is not a Store");
      UOPD_RETURN_IF_ERROR(CheckAccess(store));
      if (IsPrefetch(store)) continue;
      if (!IsRegisterAccess(store)) {
        summary.memory.insert(AliasClassOf(IndexBuffer(AccessIndex(store))));
      } else if (summary.known_registers.insert(RegisterOf(store)).second) {
        summary.registers.push_back(RegisterOf(store));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace uopd
