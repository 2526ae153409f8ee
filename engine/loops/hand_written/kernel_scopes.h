#ifndef UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_SCOPES_H_
#define UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_SCOPES_H_

#include "absl/container/node_hash_map.h"
#include "engine/ir/traverse.h"
#include "engine/ir/uop.h"

namespace uopd {

// Stands for an Unroll's axis among a node's open Ranges. Any Range with its id gives it a value.
UOp UnrolledAxis(const AxisSize& axis);
bool IsUnrolledAxis(const UOp& range);

// Whether a Range's iterations are meant as the threads of one block.
bool SharesMemory(const UOp& range);

// The ops that the threads of a block, or of a warp, must reach together.
inline constexpr OpSet kCollective = {Op::kBarrier, Op::kWmma};

// Which loops and Ifs each node of a hand-written kernel belongs to. Queries take nodes of the
// graph, whose Sink must outlive this.
class KernelScopes {
 public:
  // With `has_threads`, a collective op and what it depends on belong to no If but one that lists
  // it.
  explicit KernelScopes(const UOp& sink, bool has_threads = false);

  // The node's sources. For an After that wraps another, leaves out the inner one's sources that
  // lie inside a loop which the outer one follows.
  UOpSpan Sources(const UOp& node) const;

  // The Ranges and unrolled axes that the node depends on and does not end.
  const UOps& OpenRanges(const UOp& node) const { return facts_.at(node.id()).open; }
  // The unrolled axes of a Store that no Range in it accounts for. It runs for each of their
  // points.
  const UOps& ImplicitAxes(const UOp& store) const { return facts_.at(store.id()).implicit; }

  // Whether every use of `node` is within the body of the If `branch`.
  bool IsOnlyUsedIn(const UOp& node, const UOp& branch) const;
  bool IsOnlyUsedInAnIf(const UOp& node) const { return facts_.at(node.id()).guard != nullptr; }
  // An If whose body lists the effect, perhaps within Groups and Ends; or null.
  const UOp& ListingIf(const UOp& effect) const { return facts_.at(effect.id()).listing_if; }

  // Whether anything may write to this Param's memory.
  bool MayChange(const UOp& param) const;

 private:
  struct Facts {
    UOps open;
    UOps implicit;
    UOps own_sources;  // Empty if they are the node's.
    UOp listing_if;
    bool is_reached = false;
    const Facts* guard = nullptr;  // Of the innermost If that holds every use.
    int guard_depth = 0;           // How many Ifs hold every use.
    bool is_written_through = false;
  };

  void FindOpenRanges(const UOp& node);
  void UnwrapEndedAfters(const UOp& after, Facts& facts);
  void PassDown(const UOp& node);

  absl::node_hash_map<const void*, Facts> facts_;
  absl::flat_hash_set<int32_t> written_slots_;
  bool has_custom_code_ = false;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_SCOPES_H_
