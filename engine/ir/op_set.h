#ifndef UOPD_ENGINE_IR_OP_SET_H_
#define UOPD_ENGINE_IR_OP_SET_H_

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "engine/ir/op.h"
#include "engine/ir/op_table.h"

namespace uopd {

// A set of ops, as a small value type.
class OpSet {
 public:
  constexpr OpSet() = default;
  // NOLINTNEXTLINE(google-explicit-constructor): an op is the set of itself.
  constexpr OpSet(Op op) { words_[Word(op)] = Bit(op); }
  constexpr OpSet(std::initializer_list<Op> members) {
    for (Op op : members) words_[Word(op)] |= Bit(op);
  }
  static OpSet FromList(const std::vector<Op>& members);

  constexpr bool contains(Op op) const { return (words_[Word(op)] & Bit(op)) != 0; }
  constexpr bool contains_all(OpSet other) const { return (other - *this).empty(); }
  constexpr bool intersects(OpSet other) const { return !(*this & other).empty(); }
  constexpr bool empty() const { return (words_[0] | words_[1]) == 0; }

  // In declaration order.
  std::vector<Op> ToList() const;
  // Such as "{Ops.ADD, Ops.MUL}".
  std::string ToString() const;

  friend constexpr OpSet operator|(OpSet a, OpSet b) {
    return {a.words_[0] | b.words_[0], a.words_[1] | b.words_[1]};
  }
  friend constexpr OpSet operator&(OpSet a, OpSet b) {
    return {a.words_[0] & b.words_[0], a.words_[1] & b.words_[1]};
  }
  friend constexpr OpSet operator-(OpSet a, OpSet b) {
    return {a.words_[0] & ~b.words_[0], a.words_[1] & ~b.words_[1]};
  }
  friend constexpr bool operator==(const OpSet&, const OpSet&) = default;

 private:
  static_assert(static_cast<int>(kLastOp) < 128);

  constexpr OpSet(uint64_t low, uint64_t high) : words_{low, high} {}
  static constexpr int Word(Op op) { return static_cast<int>(op) / 64; }
  static constexpr uint64_t Bit(Op op) { return uint64_t{1} << (static_cast<int>(op) % 64); }

  uint64_t words_[2] = {};
};

namespace ops {

// The ops that are in each of `families`.
constexpr OpSet InFamilies(uint32_t families) {
  OpSet result;
  for (const OpInfo& row : op_table::kRows) {
    if ((row.families & families) == families) result = result | row.op;
  }
  return result;
}

inline constexpr OpSet kAll = InFamilies(0);
inline constexpr OpSet kUnary = InFamilies(op_table::kUnary);
inline constexpr OpSet kBinary = InFamilies(op_table::kBinary);
inline constexpr OpSet kTernary = InFamilies(op_table::kTernary);
inline constexpr OpSet kBroadcastable = kBinary | kTernary;
inline constexpr OpSet kAlu = kUnary | kBroadcastable;
inline constexpr OpSet kElementwise = kAlu | Op::kCast | Op::kBitcast;
inline constexpr OpSet kComparison = InFamilies(op_table::kComparison);
inline constexpr OpSet kCommutative = InFamilies(op_table::kCommutative);
// On integers and bools. Floats are never regrouped.
inline constexpr OpSet kAssociative = InFamilies(op_table::kAssociative);
inline constexpr OpSet kIdempotent = InFamilies(op_table::kIdempotent);
// What a reduction can combine its values with.
inline constexpr OpSet kReduce = InFamilies(op_table::kReduces);
// Approximated on floats, within an error bound.
inline constexpr OpSet kTranscendental = InFamilies(op_table::kTranscendental);
inline constexpr OpSet kFloatOnly = InFamilies(op_table::kFloatOnly);
inline constexpr OpSet kIntOnly = InFamilies(op_table::kIntOnly);
// On integers and bools.
inline constexpr OpSet kBitwise = InFamilies(op_table::kBitwise);
// Declare storage, variables or constant bytes.
inline constexpr OpSet kDefines = InFamilies(op_table::kDefines);
// The atoms of index arithmetic.
inline constexpr OpSet kIrreducible = InFamilies(op_table::kIrreducible);
inline constexpr OpSet kMovement = InFamilies(op_table::kMovement);
// Act beyond their value each time they run.
inline constexpr OpSet kEffectful = InFamilies(op_table::kEffectful);

}  // namespace ops
}  // namespace uopd

#endif  // UOPD_ENGINE_IR_OP_SET_H_
