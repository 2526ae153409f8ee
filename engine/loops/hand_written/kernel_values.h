#ifndef UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_VALUES_H_
#define UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_VALUES_H_

#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/loops/hand_written/kernel_block.h"
#include "engine/loops/hand_written/kernel_graph.h"
#include "engine/loops/hand_written/kernel_grid.h"
#include "engine/loops/hand_written/kernel_memory.h"
#include "engine/loops/hand_written/kernel_scopes.h"

namespace uopd {

// Translates the nodes of a hand-written kernel that open no block: arithmetic, addresses and
// accesses. Their sources must have results that `at` can use. Each `epoch` is raised to that of
// whatever is used.
class KernelValues {
 public:
  // Upper estimates for one launch.
  struct Cost {
    double cycles = 0;
    double flops = 0;
    double bytes = 0;
  };

  // `grid` is null unless the kernel has one.
  KernelValues(const KernelScopes& scopes, KernelMemory& memory, const KernelGraphOptions& options,
               const KernelGrid* grid)
      : scopes_(scopes), memory_(memory), options_(options), grid_(grid) {}

  absl::StatusOr<KernelBlock::Result> Translate(const UOp& node, KernelBlock& at);
  // A Store, within the loops that it ends.
  absl::Status Write(const UOp& store, KernelBlock& at);
  // The value of a node that has a result. A pointer that is used as a value is read.
  absl::StatusOr<UOp> ValueOf(const UOp& node, KernelBlock& at, int& epoch,
                              bool may_be_invalid = false);

  void Count(const UOp& value, const KernelBlock& at);
  const Cost& cost() const { return cost_; }

 private:
  absl::StatusOr<KernelBlock::Result> Compute(const UOp& node, KernelBlock& at, int& epoch);
  absl::StatusOr<std::vector<Pointer>> PointersOf(const UOp& node, KernelBlock& at, int& epoch);
  absl::StatusOr<Pointer> Move(Pointer pointer, const UOp& node, KernelBlock& at, int& epoch);
  absl::StatusOr<std::vector<std::pair<UOp, int>>> Locate(const UOp& address, DType type,
                                                          KernelBlock& at, int& epoch);
  absl::StatusOr<UOp> Read(const UOp& address, DType type, const UOp& otherwise, KernelBlock& at,
                           int& epoch);
  UOp Keep(const UOp& value, KernelBlock& at, int epoch);
  absl::StatusOr<UOp> MultiplyTiles(const UOp& wmma, KernelBlock& at, int& epoch);
  absl::StatusOr<UOp> CustomCode(const UOp& node, KernelBlock& at, int& epoch);

  const KernelScopes& scopes_;
  KernelMemory& memory_;
  const KernelGraphOptions& options_;
  const KernelGrid* const grid_;
  Cost cost_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_VALUES_H_
