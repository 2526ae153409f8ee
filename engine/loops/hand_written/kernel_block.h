#ifndef UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_BLOCK_H_
#define UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_BLOCK_H_

#include <map>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/ir/uop.h"
#include "engine/loops/hand_written/kernel_memory.h"
#include "engine/loops/loop_nest.h"

namespace uopd {

// The body of a hand-written kernel, or of a loop, an unrolled iteration or an If in it.
//
// Effects run in the order in which they are added. The time between two is an epoch. A statement
// that only reads runs in the latest epoch that it depends on, so it sees no write that it did not
// ask for.
struct KernelBlock {
  // What a node of the graph has become.
  struct Result {
    UOp value;
    UOp validity;  // Where `value` is not Invalid; null for everywhere.
    std::vector<Pointer> pointers;
    int epoch = 0;
  };

  // Whether this block gives `open_range`, one of KernelScopes::OpenRanges, its value.
  bool Binds(const UOp& open_range) const;
  // The range's value here, from the nearest block that binds it.
  absl::StatusOr<UOp> CounterOf(const UOp& range) const;

  // The result of a node that this block or one around it holds. Raises `epoch` to the result's if
  // it is this block, and otherwise makes this block wait for it.
  const Result& Use(const UOp& node, int& epoch);

  void AddRead(Statement statement, int epoch) { statements.emplace(epoch, std::move(statement)); }
  // Returns its epoch.
  int AddEffect(Statement statement);

  // In the order in which they run.
  std::vector<Statement> TakeStatements();
  // Adds this block to its parent, and returns its epoch there.
  int Close();

  KernelBlock* parent = nullptr;
  int depth = 0;
  UOp origin;       // The graph's Range, unrolled axis or If.
  UOp control;      // The nest's Range, or the condition.
  UOp counter;      // The value of `origin`, unless it is an If.
  double runs = 1;  // At most, in one launch.
  bool always_runs = true;

  absl::node_hash_map<const void*, Result> results;
  absl::flat_hash_map<UOp, UOp> reads;       // The value that was read here from each Index.
  std::multimap<int, Statement> statements;  // By epoch.
  int effects = 0;
  int epoch_in_parent = 0;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_BLOCK_H_
