#include "engine/loops/decompose/casts.h"

#include <cstdint>

#include "engine/ir/build_value.h"
#include "engine/loops/decompose/float_bits.h"

namespace uopd {
namespace {

using float_bits::Magnitude;
using float_bits::Width;

// A float becomes an integer by way of int32, or int64 for a 64-bit result. Neither C nor LLVM
// defines that out of range, so such values, and NaN, are first replaced by the type's least.
DType SignedTypeFor(const UOp& cast) { return Width(cast) == 64 ? dtypes::kInt64 : dtypes::kInt32; }
double LimitFor(const UOp& cast) { return Width(cast) == 64 ? 0x1p63 : 0x1p31; }

UOp TruncateSigned(const UOp& cast, const UOp& x) {
  const double limit = LimitFor(cast);
  const UOp inside = Where(Lt(Magnitude(x), limit), x, ConstLike(x, -limit));
  return Cast(Cast(inside, SignedTypeFor(cast)), cast.dtype());
}

// The upper half of the range is converted without its top bit.
UOp TruncateUnsigned(const UOp& cast, const UOp& x) {
  const double limit = LimitFor(cast);
  const UOp least = ConstLike(x, -limit);
  const UOp inside = Where(Lt(least, x) & Lt(x, 2 * limit), x, least);
  const UOp is_low = Lt(inside, limit);
  const UOp low_bits =
      Cast(Cast(Where(is_low, inside, inside - limit), SignedTypeFor(cast)), cast.dtype());
  return Where(is_low, low_bits, low_bits | (uint64_t{1} << (Width(cast) - 1)));
}

}  // namespace

Expansions CastExpansions() {
  using pat::Bool;
  const UPat x = pat::Var("x");
  const UPat of_float = pat::Cast(pat::Float(x)).Named("cast");
  const auto is_wide_unsigned = [](DType type) {
    return type.is_unsigned() && type.Vec(1).bytes() >= 4;
  };
  return {
      Expansion("cast_to_bool", Bool(pat::Cast(x)), [](UOp x) { return Ne(x, 0); }),
      Expansion("bool_to_float", pat::Float(pat::Cast(Bool(x))).Named("cast"),
                [](UOp cast, UOp x) { return Where(x, ConstLike(cast, 1), ConstLike(cast, 0)); }),
      Expansion("float_to_wide_unsigned", of_float.OfKind(is_wide_unsigned), TruncateUnsigned),
      Expansion("float_to_integer", pat::Int(of_float), TruncateSigned),
      // A bool is a byte in memory but not in registers.
      Expansion("bitcast_of_bool", pat::Bitcast(Bool(x)).Named("cast"),
                [](const NativeOps& native, UOp cast, UOp x) {
                  return ToPrimitives(cast.WithSources({Cast(x, dtypes::kUInt8)}), native);
                }),
      Expansion("bitcast_to_bool", Bool(pat::Bitcast(x)).Named("cast"),
                [](const NativeOps& native, UOp cast, UOp /*x*/) {
                  const DType bytes = dtypes::kUInt8.Vec(cast.dtype().lanes());
                  return Ne(ToPrimitives(cast.WithDType(bytes), native), 0);
                }),
  };
}

}  // namespace uopd
