#ifndef UOPD_ENGINE_SYMBOLIC_INDEX_H_
#define UOPD_ENGINE_SYMBOLIC_INDEX_H_

#include <cstddef>
#include <cstdint>

#include "engine/ir/linear.h"
#include "engine/ir/uop.h"

namespace uopd {

// Constructors of Index arithmetic that apply the rules of index_rules.h. Given simplified
// operands, each returns a simplified node that equals the plain op for every value within the
// operands' bounds, wrap-around included.

// Unlike Linear::Build, this also rewrites x % c + c * (x / c) as x.
UOp IndexSum(const Linear& sum);
UOp IndexAdd(const UOp& a, const UOp& b);
UOp IndexAdd(const UOp& a, int64_t b);
UOp IndexSub(const UOp& a, const UOp& b);
UOp IndexMul(const UOp& a, const UOp& b);
UOp IndexMul(const UOp& a, int64_t b);
UOp IndexDiv(const UOp& a, const UOp& b);
UOp IndexDiv(const UOp& a, int64_t b);
UOp IndexMod(const UOp& a, const UOp& b);
UOp IndexMod(const UOp& a, int64_t b);
UOp IndexMax(const UOp& a, const UOp& b);
UOp IndexMin(const UOp& a, const UOp& b);
UOp IndexLess(const UOp& a, const UOp& b);

// An integer of any type as an Index. Casts and arithmetic that cannot wrap become Index
// arithmetic.
UOp AsIndex(const UOp& integer);

// A gate is a conjunction of bools, and null stands for true. Conjoin sorts the conditions and
// drops repeated and true ones. A gate whose tree has more than kMaxGateNodes counts as one
// condition, so each call takes bounded time.
inline constexpr size_t kMaxGateNodes = 256;
UOp Conjoin(const UOp& a, const UOp& b);
UOps Conjuncts(const UOp& gate);
// 0 <= index < end.
UOp InRange(const UOp& index, const UOp& end);

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

// A chunk length for `size` elements: its largest divisor between `most` / 2 and `most`, or else
// `most`.
int64_t ChunkLength(int64_t size, int64_t most);

}  // namespace uopd

#endif  // UOPD_ENGINE_SYMBOLIC_INDEX_H_
