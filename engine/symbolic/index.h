#ifndef UOPD_ENGINE_SYMBOLIC_INDEX_H_
#define UOPD_ENGINE_SYMBOLIC_INDEX_H_

#include <cstdint>

#include "engine/ir/uop.h"
#include "engine/symbolic/linear.h"

namespace uopd {

// Folding constructors for Index arithmetic. Given simplified operands, each returns a simplified
// node that equals the plain op for every value within the operands' bounds, wrap-around included.

// Also rejoins what division took apart: x % c + c * (x / c) is x.
UOp IndexSum(Linear sum);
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

// An integer of any type as an Index, seeing through casts and arithmetic that cannot wrap.
UOp AsIndex(const UOp& integer);

// A gate is a conjunction of bools. These accept a null gate as true.
UOp Conjoin(const UOp& a, const UOp& b);
UOps Conjuncts(const UOp& gate);
// 0 <= index < end.
UOp InRange(const UOp& index, const UOp& end);

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return a / b + (a % b > 0 ? 1 : 0); }
constexpr int64_t RoundUp(int64_t a, int64_t b) { return CeilDiv(a, b) * b; }

// A length to cut `size` by: a divisor that is a little below `most` if there is one, or `most`.
int64_t ChunkLength(int64_t size, int64_t most);

}  // namespace uopd

#endif  // UOPD_ENGINE_SYMBOLIC_INDEX_H_
