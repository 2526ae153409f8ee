#ifndef UOPD_ENGINE_IR_EVALUATE_H_
#define UOPD_ENGINE_IR_EVALUATE_H_

#include <cstdint>

#include "absl/types/span.h"
#include "engine/ir/dtype.h"
#include "engine/ir/op.h"
#include "engine/ir/scalar.h"

// What each elementwise op computes, on one element. A value "of" a type is normalized: its kind is
// kBool, kUInt for unsigned types, kInt for other integers or kFloat, and the type holds it
// exactly.

namespace uopd {

// `value` as a value of `type`: integers wrap, floats round to nearest even, and a float becomes an
// integer by truncation.
Scalar Normalize(const Scalar& value, ScalarType type);

// Normalize, but a float becomes an integer by way of int32, or int64 for a 64-bit type. NaN, and a
// value that neither that type nor `to` holds, is that type's least.
Scalar EvaluateCast(const Scalar& value, ScalarType to);

// `type` is that of the operands; for Where, of the two arms. Transcendental functions are the C
// library's, which a kernel matches only within its error bound. Mulacc is fused.
//
// Sign keeps zeros and NaN. An integer to a negative power is 0, unless it is 1 or -1. Which zero
// Max gives for 0.0 and -0.0 is unspecified.
Scalar EvaluateAlu(Op op, ScalarType type, absl::Span<const Scalar> operands);

// Between a value of `type` and its bits in memory, zero-extended.
uint64_t ToBits(const Scalar& value, ScalarType type);
Scalar FromBits(uint64_t bits, ScalarType type);

// The least and greatest values of `type`, which are infinite where it has infinities.
Scalar LowestValue(ScalarType type);
Scalar HighestValue(ScalarType type);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_EVALUATE_H_
