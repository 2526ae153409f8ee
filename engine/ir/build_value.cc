#include "engine/ir/build_value.h"

#include <cstdlib>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/evaluate.h"

namespace uopd {
namespace {

int LaneCount(const AxisSizes& axes) {
  int64_t lanes = 1;
  for (const AxisSize& axis : axes) lanes *= axis.size;
  return static_cast<int>(lanes);
}

DType AluType(Op op, UOpSpan operands) {
  const DType type = operands.back().dtype().base();
  return ops::kComparison.contains(op) ? dtypes::kBool.Vec(type.lanes()) : type;
}

DType BufferizeType(const UOp& value, UOpSpan ranges, AddrSpace space) {
  int64_t size = 1;
  for (const UOp& range : ranges) {
    if (range.is(Op::kRange) && __builtin_mul_overflow(size, RangeEnd(range).vmax(), &size)) {
      return value.dtype().Ptr(-1, space);
    }
  }
  return value.dtype().Ptr(size, space);
}

DType CatType(UOpSpan parts) {
  int lanes = 0;
  for (const UOp& part : parts) lanes += part.dtype().lanes();
  return parts[0].dtype().Vec(lanes);
}

DType LoadType(const UOp& index) {
  const DType element = index.dtype().base();
  if (!index.is(Op::kIndex)) return element;
  for (const UOp& position : IndexIndices(index)) {
    if (position.dtype().is_vector()) return element.Vec(position.dtype().lanes());
  }
  return element;
}

}  // namespace

std::optional<DType> DeriveDType(Op op, UOpSpan sources, const Arg& arg) {
  if (ops::kAlu.contains(op)) return AluType(op, sources);
  const DType first = sources.empty() ? dtypes::kVoid : sources[0].dtype();
  switch (op) {
    case Op::kConst:
    case Op::kVConst:
    case Op::kParam:
    case Op::kRefparam:
    case Op::kBuffer:
    case Op::kAlloc:
    case Op::kBinary:
    case Op::kDefineLocal:
    case Op::kDefineReg:
    case Op::kCast:
    case Op::kBitcast:
    case Op::kCustom:
    case Op::kCustomi:
      return std::nullopt;
    case Op::kNoop:
    case Op::kSink:
    case Op::kGroup:
    case Op::kUnique:
    case Op::kDevice:
    case Op::kEnd:
    case Op::kIf:
    case Op::kEndIf:
    case Op::kStore:
    case Op::kKernel:
      return dtypes::kVoid;
    case Op::kInvalid:
    case Op::kDefineVar:
    case Op::kSpecial:
    case Op::kRange:
    case Op::kIota:
      return dtypes::kIndex;
    case Op::kGetaddr:
      return dtypes::kUInt64;
    case Op::kAfter:
    case Op::kBarrier:
    case Op::kIndex:
    case Op::kPointerIndex:
      return first;
    case Op::kBufferView:
      return first.Ptr(std::get<ViewArg>(arg).size, first.addr_space());
    case Op::kBufferize:
      return BufferizeType(sources[0], sources.subspan(1), std::get<AddrSpace>(arg));
    case Op::kLoad:
      return LoadType(sources[0]);
    case Op::kReduce:
      return sources.size() == 1 ? first.Vec(1) : first.base();
    case Op::kVectorize:
    case Op::kCat:
      return CatType(sources);
    case Op::kPtrCat:
      return CatType(sources).Ptr(first.ptr_size(), first.addr_space());
    case Op::kGep:
      return first.Vec(static_cast<int>(std::get<Ints>(arg).size()));
    case Op::kUnroll:
      return first.Vec(first.lanes() / LaneCount(std::get<AxisSizes>(arg)));
    case Op::kContract:
      return first.Vec(first.lanes() * LaneCount(std::get<AxisSizes>(arg)));
    case Op::kWmma:
      return DType(std::get<WmmaArg>(arg).output).Vec(sources[2].dtype().lanes());
    default:
      return first.base();
  }
}

UOp MakeDerived(Op op, UOpSpan sources, Arg arg) {
  const std::optional<DType> dtype = DeriveDType(op, sources, arg);
  if (!dtype) std::abort();
  return UOp::Make(op, *dtype, sources, std::move(arg));
}

UOp Const(DType dtype, const Scalar& value) {
  return UOp::Make(Op::kConst, dtype.base(), {}, Normalize(value, dtype.scalar()));
}

UOp IndexConst(int64_t value) { return UOp::Make(Op::kConst, dtypes::kIndex, {}, Scalar(value)); }

UOp BoolConst(bool value) { return UOp::Make(Op::kConst, dtypes::kBool, {}, Scalar(value)); }

UOp ConstLike(const UOp& like, const Scalar& value) { return Const(like.dtype(), value); }

UOp VConst(DType scalar, Scalars values) {
  for (Scalar& value : values) value = Normalize(value, scalar.scalar());
  const DType dtype = scalar.Vec(static_cast<int>(values.size()));
  return UOp::Make(Op::kVConst, dtype, {}, std::move(values));
}

UOp ReduceIdentity(Op op, DType dtype) {
  return Const(dtype, op == Op::kMax ? LowestValue(dtype.scalar()) : Scalar(op == Op::kMul));
}

UOp DefineVar(std::string name, int64_t min, int64_t max, DType dtype) {
  return UOp::Make(Op::kDefineVar, dtype, {},
                   VarArg{.name = std::move(name), .min = min, .max = max});
}

UOp Bind(const UOp& variable, int64_t value) {
  return MakeDerived(Op::kBind, {variable, ConstLike(variable, value)});
}

UOp Alu(Op op, UOpSpan operands) { return UOp::Make(op, AluType(op, operands), operands); }

UOp Cast(const UOp& x, DType dtype) {
  const DType result = dtype.Vec(x.dtype().lanes());
  return result == x.dtype().base() ? x : UOp::Make(Op::kCast, result, {&x, 1});
}

UOp Bitcast(const UOp& x, DType dtype) {
  const bool takes_lanes = dtype.lanes() == 1 && dtype.bytes() == x.dtype().Vec(1).bytes();
  const DType result = takes_lanes ? dtype.Vec(x.dtype().lanes()) : dtype;
  return result == x.dtype().base() ? x : UOp::Make(Op::kBitcast, result, {&x, 1});
}

UOp Vectorize(UOpSpan scalars) { return MakeDerived(Op::kVectorize, scalars); }

UOp Broadcast(const UOp& scalar, int lanes) {
  return lanes == 1 ? scalar : Vectorize(UOps(lanes, scalar));
}

UOp Gep(const UOp& vector, Ints lanes) { return MakeDerived(Op::kGep, {vector}, std::move(lanes)); }

UOp Cat(UOpSpan vectors) { return MakeDerived(Op::kCat, vectors); }

UOp Unroll(const UOp& vector, AxisSizes axes) {
  return MakeDerived(Op::kUnroll, {vector}, std::move(axes));
}

UOp Unroll(const UOp& vector, AxisSizes axes, DType dtype) {
  return UOp::Make(Op::kUnroll, dtype, {vector}, std::move(axes));
}

UOp Contract(const UOp& value, AxisSizes axes) {
  return MakeDerived(Op::kContract, {value}, std::move(axes));
}

UOp Wmma(const UOp& a, const UOp& b, const UOp& c, WmmaArg arg) {
  return MakeDerived(Op::kWmma, {a, b, c}, std::move(arg));
}

UOp Custom(UOpSpan operands, std::string code, DType dtype) {
  return UOp::Make(Op::kCustom, dtype, operands, std::move(code));
}

UOp Customi(UOpSpan operands, std::string code, DType dtype) {
  return UOp::Make(Op::kCustomi, dtype, operands, std::move(code));
}

}  // namespace uopd
