#ifndef UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_PAIR_PACK_H_
#define UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_PAIR_PACK_H_

#include <cstdint>

#include "engine/backends/cpu/contraction/pack.h"
#include "engine/backends/cpu/contraction/plan.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// A copy of a bfloat16 factor for one DepthStep, in the form that AVX512-BF16 and AMX read: a
// uint32 holds a pair of consecutive terms, the earlier in its low half.
//
// A line is a row of A or a column of B. The copy is made in squares of 16 lines by 16 pairs. Terms
// past the end are zero, and lines past the end hold anything.
class PackedPairs {
 public:
  static constexpr int kSide = 16;  // Of a square.

  enum class Factor : uint8_t {
    kA,  // Each line's pairs are adjacent.
    kB,  // For each pair, the 16 lines of a square are adjacent.
  };

  PackedPairs(NestBuilder& builder, const TilePlan& plan, Factor factor, int64_t most_lines);

  // Returns the greatest Smallness among the packed elements, as a scalar.
  UOp Pack(const DepthStep& step, const UOp& first_line, const UOp& lines);

  const UOp& buffer() const { return buffer_; }
  // The position in buffer() of a pair. For B, `line` is a multiple of 16.
  UOp Position(const UOp& line, const UOp& pair) const;
  // The distance from one of a square's vectors to the next.
  int64_t vector_stride() const { return is_a_ ? line_stride_ : kSide; }
  // Loads `lanes` adjacent pairs.
  UOp Pairs(const UOp& line, const UOp& pair, int lanes = kSide) const;

 private:
  void PackAlong(const DepthStep& step, const UOp& first_line, const UOp& groups);
  void PackAcross(const DepthStep& step, const UOp& first_line, const UOp& groups);
  UOp Elements(const DepthStep& step, UOp line, UOp term, int count);
  void Put(const UOp& buffer, const UOp& position, const UOp& elements);
  void Transpose(const UOp& staging, const UOp& from, int64_t stride, const UOp& to);

  NestBuilder& builder_;
  const TilePlan& plan_;
  bool is_a_;
  const Axis& lines_;
  bool reads_along_depth_;
  int64_t most_groups_;  // Of 16 lines.
  int64_t line_stride_;  // For B, a sixteenth of a group's stride.
  UOp buffer_;
  UOp smallest_;  // An Index of the register that Pack keeps the greatest Smallness in.
};

// Maps each bfloat16 in a vector of pairs to a uint16 that grows as its magnitude shrinks, but is 0
// for zero. The greatest of these therefore belongs to the least magnitude other than zero.
UOp Smallness(const UOp& pairs);

// The biased exponent, as an int32, of the magnitude with this Smallness. It is 256 for zero.
UOp ExponentOf(const UOp& smallness);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_PAIR_PACK_H_
