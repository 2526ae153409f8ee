#ifndef UOPD_SERVER_COMPILE_OUTLINE_H_
#define UOPD_SERVER_COMPILE_OUTLINE_H_

#include <array>
#include <cstdint>
#include <vector>

#include "engine/ir/uop.h"

namespace uopd {

// The ops that come and go with half precision or a size of 1.
inline constexpr Op kIncidentalOps[] = {Op::kCast, Op::kExpand, Op::kReshape};

// False for what only supplies an operand: a buffer, a view, a constant or a size.
bool IsComputation(const UOp& u);

constexpr uint64_t MixHash(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

// What a graph does, without its constants and types. Misses are explained by comparing these.
struct Outline {
  // A computation, or a view of one's result. Incidental ops and assignments are not operations.
  struct Operation {
    UOp node;
    uint64_t kind = 0;           // A hash of its op, and of what a reduction combines with.
    uint64_t operand_kinds = 0;  // Of its operands' kinds.
    uint64_t skeleton = 0;       // Of the kinds of all that leads up to it, and how they connect.
    uint64_t shape = 0;
  };

  // Hashes of all the ops and how they connect, which sizes do not change. The second leaves out
  // the incidental ops.
  std::array<uint64_t, 2> skeletons = {};
  std::vector<Operation> operations;  // Each after its operands.
};

// Takes time linear in the graph.
Outline OutlineOf(const UOp& root);

// A summary of fixed size, by which to find the most similar of many graphs. It counts the
// operations by their operands' kinds and by their shapes, so an edit changes it only a little.
class Sketch {
 public:
  explicit Sketch(const Outline& outline);

  // The share of the two graphs' counts that they have in common, from 0 to 1. It is 0 unless that
  // is at least a third of the smaller graph's.
  double SimilarityTo(const Sketch& other) const;

 private:
  std::array<uint32_t, 512> counts_ = {};  // By hash.
};

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_OUTLINE_H_
