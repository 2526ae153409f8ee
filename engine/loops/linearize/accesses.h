#ifndef UOPD_ENGINE_LOOPS_LINEARIZE_ACCESSES_H_
#define UOPD_ENGINE_LOOPS_LINEARIZE_ACCESSES_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "engine/loops/loop_nest.h"

namespace uopd {

// What a LoopNest's Loads and Stores touch, and whether they are well formed.

inline constexpr OpSet kMemory = {Op::kParam, Op::kDefineLocal, Op::kBinary};

absl::Status Malformed(const UOp& node, absl::string_view cause);
absl::Status CheckAccess(const UOp& access);

// A scalar index in bytes, as constant + the sum of stride * term. Wraps as addresses do.
struct ByteOffset {
  absl::InlinedVector<std::pair<UOp, uint64_t>, 4> terms;
  uint64_t constant = 0;
};

ByteOffset SplitIndex(const UOp& index, uint64_t element_bytes);

// Buffers that may overlap have one AliasClass. Custom code may write to all.
using AliasClass = std::pair<Op, int64_t>;
inline constexpr AliasClass kAllMemory = {Op::kCustom, 0};
AliasClass AliasClassOf(const UOp& buffer);

// A DefineReg and a position in it.
using Register = std::pair<UOp, int64_t>;
bool IsRegisterAccess(const UOp& access);
Register RegisterOf(const UOp& access);

// A Store's value, or a Load's for a false gate.
bool HasValue(const UOp& access);
DType AccessType(const UOp& access);
bool LoadsMatrices(const UOp& node);
// Whether a Store moves consecutive elements unchanged, or else zeros.
bool IsPlainCopy(const UOp& store);
bool StaysInBounds(const UOp& load);

// What some statements do, for the loop or If around them.
struct BodySummary {
  std::vector<Register> registers;  // Written, in a repeatable order.
  absl::flat_hash_set<Register> known_registers;
  absl::flat_hash_set<AliasClass> memory;
  bool has_loop = false;
};

// Also checks their Stores.
absl::Status Summarize(const std::vector<Statement>& body, BodySummary& summary, int nesting = 0);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_LINEARIZE_ACCESSES_H_
