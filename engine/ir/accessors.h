#ifndef UOPD_ENGINE_IR_ACCESSORS_H_
#define UOPD_ENGINE_IR_ACCESSORS_H_

#include <cstdint>
#include <optional>

#include "engine/ir/uop.h"

// A node's sources and payload by their roles. Each expects a node of the op it names.

namespace uopd {

// The value of an integer or bool Const, if it is one and fits.
inline std::optional<int64_t> ConstInt(const UOp& u) {
  if (!u.is(Op::kConst) || u.vmin() != u.vmax()) return std::nullopt;
  return u.vmin();
}
inline const Scalar& ConstValue(const UOp& constant) { return constant.arg_as<Scalar>(); }

inline const UOp& RangeEnd(const UOp& range) { return range.source(0); }
inline int64_t RangeId(const UOp& range) { return range.arg_as<RangeArg>().id; }
inline AxisType RangeType(const UOp& range) { return range.arg_as<RangeArg>().type; }

inline bool IndexHasGate(const UOp& index) {
  return index.sources().size() > 1 && index.sources().back().dtype().is_bool();
}
inline const UOp& IndexBuffer(const UOp& index) { return index.source(0); }
inline UOpSpan IndexIndices(const UOp& index) {
  return index.sources().subspan(1, index.sources().size() - (IndexHasGate(index) ? 2 : 1));
}
// Null if there is none.
inline UOp IndexGate(const UOp& index) {
  return IndexHasGate(index) ? index.sources().back() : UOp();
}

// Of a Load or a Store.
inline const UOp& AccessIndex(const UOp& access) { return access.source(0); }
// Null if there is none.
inline UOp LoadAlt(const UOp& load) { return load.sources().size() > 1 ? load.source(1) : UOp(); }
inline const UOp& StoreValue(const UOp& store) { return store.source(1); }
inline UOpSpan StoreRanges(const UOp& store) { return store.sources().subspan(2); }

// Of a Reduce, Scan, ReduceAxis or Allreduce.
inline Op ReduceOp(const UOp& reduce) { return reduce.arg_as<ReduceArg>().op; }
inline const UOp& ReduceValue(const UOp& reduce) { return reduce.source(0); }
inline UOpSpan ReduceRanges(const UOp& reduce) { return reduce.sources().subspan(1); }
inline const Ints& ReduceAxes(const UOp& reduce_axis) {
  return reduce_axis.arg_as<ReduceArg>().axes;
}

inline const UOp& EndEffect(const UOp& end) { return end.source(0); }
inline UOpSpan EndRanges(const UOp& end) { return end.sources().subspan(1); }
inline const UOp& IfCondition(const UOp& branch) { return branch.source(0); }
inline UOpSpan IfBody(const UOp& branch) { return branch.sources().subspan(1); }
inline UOpSpan AfterEffects(const UOp& after) { return after.sources().subspan(1); }
inline const UOp& AssignTarget(const UOp& assign) { return assign.source(0); }
inline const UOp& AssignValue(const UOp& assign) { return assign.source(1); }

// Of a Pad or a Shrink.
inline UOpSpan MovementOffsets(const UOp& u) {
  return u.sources().subspan(1, u.sources().size() / 2);
}

// Of any node with a ParamArg.
inline int32_t ParamSlot(const UOp& u) { return u.arg_as<ParamArg>().slot; }

// Of a Call or a Kernel.
inline const UOp& CallBody(const UOp& call) { return call.source(0); }
inline UOpSpan CallArguments(const UOp& call) { return call.sources().subspan(1); }

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_ACCESSORS_H_
