#ifndef UOPD_ENGINE_LOOPS_INTRINSIC_H_
#define UOPD_ENGINE_LOOPS_INTRINSIC_H_

#include <cstdint>
#include <optional>
#include <variant>

#include "engine/ir/uop.h"

namespace uopd {

// Operations that a code generator provides and that no graph can name. A pure one is a Customi
// node, and a statement a Custom node, whose payload is a number instead of text.
enum class Intrinsic : uint8_t {
  // (x, remainder, quadrant, limit): Cat(remainder, quadrant), in which each lane where x exceeds
  // `limit` is computed anew, so that x = remainder + (quadrant + 4k) * pi/2 for some integer k.
  // A quadrant is the low two bits of a float's representation. Cheap if no lane is that large.
  kReduceLargeAngles,

  // On GPUs. (float32 x): exp(x) within 2 + 1.2 |x| ulp, or 0 if that is subnormal.
  kQuickExp,

  // These are x86's. A pair is a uint32 that holds two bfloat16 values. Products are exact, each
  // addition rounds to nearest, and subnormal factors and sums count as zero.

  kDotPairs,  // (16 float32 sums, 16 pairs, 16 pairs): each sum plus its two products.
  // Statements on AMX's eight tile registers, which are named by uint8 constants. Each has 16 rows
  // of 16 pairs or of 16 float32 sums.
  kClearTile,      // (tile)
  kLoadTile,       // (tile, buffer, byte offset, bytes from one row to the next)
  kStreamTile,     // A kLoadTile of data that need not stay in the first-level cache.
  kStoreTile,      // The operands are kLoadTile's.
  kMultiplyTiles,  // (c, a, b): adds to each c[i][j] the products of all pairs a[i][k] and b[k][j].

  // The rest are CUDA's, and all of a warp's threads must evaluate them together.

  // (an ungated Load of eight 16-bit values from a DefineLocal): the warp's loads are the rows of
  // four 8 x 8 matrices. Of each, thread t gets elements 2 (t % 4) and the next of row t / 4.
  kMatrices,
  kTransposedMatrices,  // The same, of column t / 4.
  kShuffle,             // (x, a lane of the warp): that thread's x.
  kBallot,              // (a bool): a uint32 with each thread's in its lane's bit.
};

inline UOp MakeIntrinsic(Intrinsic intrinsic, DType dtype, UOpSpan operands) {
  return UOp::Make(Op::kCustomi, dtype, operands, static_cast<int64_t>(intrinsic));
}

// For Statement::stores. It may read and write any memory.
inline UOp MakeIntrinsicStatement(Intrinsic intrinsic, UOpSpan operands) {
  return UOp::Make(Op::kCustom, dtypes::kVoid, operands, static_cast<int64_t>(intrinsic));
}

inline std::optional<Intrinsic> IntrinsicOf(const UOp& u) {
  const int64_t* number = std::get_if<int64_t>(&u.arg());
  if (!u.is({Op::kCustom, Op::kCustomi}) || number == nullptr) return std::nullopt;
  return static_cast<Intrinsic>(*number);
}

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_INTRINSIC_H_
