#ifndef UOPD_ENGINE_SCHEDULE_GRAPH_VIEW_CHAIN_H_
#define UOPD_ENGINE_SCHEDULE_GRAPH_VIEW_CHAIN_H_

#include "engine/ir/uop.h"
#include "engine/schedule/graph/movement.h"

// Chains of views of a buffer, such as the target of an assignment.
//
// Each use of a view costs index arithmetic for every link of its chain. A program that assigns
// through a view of its last assignment, again and again, would therefore take quadratic time if
// chains could grow without bound.

namespace uopd {

// The ops that an assignment's target may be made of. A PointerIndex here is a table view: see
// ThroughTable.
inline constexpr OpSet kAddressable = kViews | OpSet{Op::kBitcast, Op::kPointerIndex};

// The first node under `view` that is no link.
const UOp& BaseOf(const UOp& view);

// The number of links above that base.
int ChainLength(const UOp& view);

// Whether `link` is an Expand that gives one element several positions.
bool RepeatsElements(const UOp& link);

// The same view of another base. Adjacent Reshapes or BufferViews are merged, and so are long runs
// of Permutes, Flips and Shrinks.
UOp Rebase(const UOp& view, UOp base);

// The same view of a state as one link, PointerIndex(state, table), and a Bitcast if the type
// changes. `table` is a tensor of the view's shape that holds each element's address plus one, or 0
// for padding. It is the chain applied to an Iota, or to the table that the chain began with, so
// each table is computed from the one before in bounded time:
//
//   Permute(Reshape(a))  ->  PointerIndex(a, Contiguous(Permute(Reshape(Iota(size of a) + 1))))
//
// `is_partial` says that the state's buffer may end early (see Storage::extent).
UOp ThroughTable(const UOp& view, bool is_partial);

// Whether `node` is a table of the addresses in a buffer that may end early.
bool IsTableOfPartialBuffer(const UOp& node);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_GRAPH_VIEW_CHAIN_H_
