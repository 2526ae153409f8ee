#ifndef UOPD_ENGINE_IR_BUILD_VALUE_H_
#define UOPD_ENGINE_IR_BUILD_VALUE_H_

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>

#include "engine/ir/uop.h"

// Constructors of constants, variables, arithmetic and vectors.

namespace uopd {

// The type that a node with these valid fields has. None for the ops that state their own, such as
// Const, Param and Cast. Load, Range, Iota and Unroll have this one unless they state another.
std::optional<DType> DeriveDType(Op op, UOpSpan sources, const Arg& arg);

// UOp::Make, for an op whose type DeriveDType gives.
UOp MakeDerived(Op op, UOpSpan sources, Arg arg = {});

// Normalizes `value` to the type. A vector type gives a splat.
UOp Const(DType dtype, const Scalar& value);
UOp IndexConst(int64_t value);
UOp BoolConst(bool value);
UOp ConstLike(const UOp& like, const Scalar& value);
UOp VConst(DType scalar, Scalars values);

template <typename T>
  requires std::integral<T> || std::same_as<T, float> || std::same_as<T, double>
constexpr DType DTypeOf() {
  if (std::same_as<T, bool>) return dtypes::kBool;
  if (std::floating_point<T>) return sizeof(T) == 4 ? dtypes::kFloat32 : dtypes::kFloat64;
  const int number = static_cast<int>(ScalarType::kInt8) + 2 * __builtin_ctz(sizeof(T)) +
                     std::unsigned_integral<T>;
  return DType(static_cast<ScalarType>(number));
}

template <typename T>
UOp NativeConst(T value) {
  return Const(DTypeOf<T>(), value);
}

// What a reduction with `op` starts from.
UOp ReduceIdentity(Op op, DType dtype);

// Bounds are inclusive.
UOp DefineVar(std::string name, int64_t min, int64_t max, DType dtype = dtypes::kIndex);
UOp Bind(const UOp& variable, int64_t value);

// Pointer operands count as their base type.
UOp Alu(Op op, UOpSpan operands);

inline UOp operator+(const UOp& a, const UOp& b) { return Alu(Op::kAdd, {a, b}); }
inline UOp operator-(const UOp& a, const UOp& b) { return Alu(Op::kSub, {a, b}); }
inline UOp operator*(const UOp& a, const UOp& b) { return Alu(Op::kMul, {a, b}); }
inline UOp operator&(const UOp& a, const UOp& b) { return Alu(Op::kAnd, {a, b}); }
inline UOp operator|(const UOp& a, const UOp& b) { return Alu(Op::kOr, {a, b}); }
inline UOp operator^(const UOp& a, const UOp& b) { return Alu(Op::kXor, {a, b}); }
inline UOp Div(const UOp& a, const UOp& b) { return Alu(Op::kDiv, {a, b}); }
inline UOp Mod(const UOp& a, const UOp& b) { return Alu(Op::kMod, {a, b}); }
inline UOp Fdiv(const UOp& a, const UOp& b) { return Alu(Op::kFdiv, {a, b}); }
inline UOp Max(const UOp& a, const UOp& b) { return Alu(Op::kMax, {a, b}); }
inline UOp Shl(const UOp& a, const UOp& b) { return Alu(Op::kShl, {a, b}); }
inline UOp Shr(const UOp& a, const UOp& b) { return Alu(Op::kShr, {a, b}); }
inline UOp Lt(const UOp& a, const UOp& b) { return Alu(Op::kCmplt, {a, b}); }
inline UOp Le(const UOp& a, const UOp& b) { return Alu(Op::kCmple, {a, b}); }
inline UOp Gt(const UOp& a, const UOp& b) { return Alu(Op::kCmpgt, {a, b}); }
inline UOp Ge(const UOp& a, const UOp& b) { return Alu(Op::kCmpge, {a, b}); }
inline UOp Eq(const UOp& a, const UOp& b) { return Alu(Op::kCmpeq, {a, b}); }
inline UOp Ne(const UOp& a, const UOp& b) { return Alu(Op::kCmpne, {a, b}); }
inline UOp Not(const UOp& a) { return Alu(Op::kNot, {a}); }
inline UOp Where(const UOp& condition, const UOp& if_true, const UOp& if_false) {
  return Alu(Op::kWhere, {condition, if_true, if_false});
}
inline UOp Mulacc(const UOp& a, const UOp& b, const UOp& c) { return Alu(Op::kMulacc, {a, b, c}); }

// A literal takes the other operand's type.
inline UOp operator+(const UOp& a, const Scalar& b) { return a + ConstLike(a, b); }
inline UOp operator+(const Scalar& a, const UOp& b) { return ConstLike(b, a) + b; }
inline UOp operator-(const UOp& a, const Scalar& b) { return a - ConstLike(a, b); }
inline UOp operator-(const Scalar& a, const UOp& b) { return ConstLike(b, a) - b; }
inline UOp operator*(const UOp& a, const Scalar& b) { return a * ConstLike(a, b); }
inline UOp operator*(const Scalar& a, const UOp& b) { return ConstLike(b, a) * b; }
inline UOp operator&(const UOp& a, const Scalar& b) { return a & ConstLike(a, b); }
inline UOp operator|(const UOp& a, const Scalar& b) { return a | ConstLike(a, b); }
inline UOp operator^(const UOp& a, const Scalar& b) { return a ^ ConstLike(a, b); }
inline UOp Div(const UOp& a, const Scalar& b) { return Div(a, ConstLike(a, b)); }
inline UOp Mod(const UOp& a, const Scalar& b) { return Mod(a, ConstLike(a, b)); }
inline UOp Max(const UOp& a, const Scalar& b) { return Max(a, ConstLike(a, b)); }
inline UOp Shl(const UOp& a, const Scalar& b) { return Shl(a, ConstLike(a, b)); }
inline UOp Shr(const UOp& a, const Scalar& b) { return Shr(a, ConstLike(a, b)); }
inline UOp Lt(const UOp& a, const Scalar& b) { return Lt(a, ConstLike(a, b)); }
inline UOp Lt(const Scalar& a, const UOp& b) { return Lt(ConstLike(b, a), b); }
inline UOp Eq(const UOp& a, const Scalar& b) { return Eq(a, ConstLike(a, b)); }
inline UOp Ne(const UOp& a, const Scalar& b) { return Ne(a, ConstLike(a, b)); }

// x * -1, the form of negation that sums of products absorb.
inline UOp Negate(const UOp& x) { return x * -1; }

// Each is `x` itself if it has the type already. A scalar `dtype` takes x's lanes; for Bitcast,
// only if the two scalar types have one size.
UOp Cast(const UOp& x, DType dtype);
UOp Bitcast(const UOp& x, DType dtype);

UOp Vectorize(UOpSpan scalars);
// `scalar` itself for one lane.
UOp Broadcast(const UOp& scalar, int lanes);
UOp Gep(const UOp& vector, Ints lanes);
UOp Cat(UOpSpan vectors);
// Unroll views a vector's lanes as one value for each point of `axes`; Contract gathers them back.
UOp Unroll(const UOp& vector, AxisSizes axes);
UOp Unroll(const UOp& vector, AxisSizes axes, DType dtype);
UOp Contract(const UOp& value, AxisSizes axes);
UOp Wmma(const UOp& a, const UOp& b, const UOp& c, WmmaArg arg);

// A statement and an expression in the target's own language.
UOp Custom(UOpSpan operands, std::string code, DType dtype);
UOp Customi(UOpSpan operands, std::string code, DType dtype);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_BUILD_VALUE_H_
