#ifndef UOPD_ENGINE_LOOPS_LINEARIZE_KERNEL_WRITER_H_
#define UOPD_ENGINE_LOOPS_LINEARIZE_KERNEL_WRITER_H_

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "engine/loops/linearize/linear_kernel.h"

namespace uopd {

// Collects instructions in a stack of open regions: the whole kernel at depth 0, then loops and
// Ifs. A region joins its parent only when it closes, so whatever is added to an outer region
// meanwhile runs before it. That is all there is to hoisting.
class KernelWriter {
 public:
  KernelWriter();

  int depth() const { return static_cast<int>(open_.size()) - 1; }
  int DepthOf(ValueId value) const { return places_[value].depth; }
  // Whether the region that holds `value` is still open.
  bool IsVisible(ValueId value) const;
  Instruction& at(ValueId value) { return instructions_[value]; }

  // To the innermost region.
  ValueId Append(Instruction instruction);

  // An equal instruction of the same `version` if one is visible. Otherwise adds this one outside
  // as many loops as its operands and `least_depth` allow.
  ValueId Share(Instruction instruction, int least_depth = 0, int version = 0);

  // `opener` is a kLoop or a kIf.
  void Open(Instruction opener);
  // To the start of the open loop at `loop_depth`.
  ValueId AddToLoopHead(Instruction instruction, int loop_depth);
  void Close(Instruction closer);

  // The depth of the innermost open If, or 0.
  int InnermostIf() const;

  // In order, renumbered, and without those that no effect depends on.
  std::vector<Instruction> Finish() &&;

 private:
  struct Region {
    int serial = 0;
    bool is_if = false;
    std::vector<ValueId> head;
    std::vector<ValueId> body;
  };

  struct Place {
    int depth = 0;
    int serial = 0;
    int version = 0;
  };

  ValueId Create(Instruction instruction, int at_depth, int version = 0);

  std::vector<Instruction> instructions_;
  std::vector<Place> places_;
  std::vector<Region> open_;
  int regions_opened_ = 0;
  absl::flat_hash_map<size_t, absl::InlinedVector<ValueId, 2>> by_hash_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_LINEARIZE_KERNEL_WRITER_H_
