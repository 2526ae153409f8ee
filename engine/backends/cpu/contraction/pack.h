#ifndef UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_PACK_H_
#define UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_PACK_H_

#include <cstdint>
#include <functional>

#include "engine/backends/cpu/contraction/plan.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// Copies of a contraction's factors in the order that register tiles read them, converted to the
// sum's type. Whatever computes a factor, such as a convolution's padded windows, runs here.

// The block of terms along k that a task is working on, and the task's place in the batch.
struct DepthStep {
  LoopBindings batch;
  UOp first;  // The first term.
  UOp depth;  // How many terms.
};

// The packed copy of B for one DepthStep and one task's columns. Columns past B's end are garbage.
class PackedB {
 public:
  // An Index for each term.
  using Destination = absl::FunctionRef<UOp(const UOp& term)>;

  PackedB(NestBuilder& builder, const TilePlan& plan, DType type);

  void Pack(const DepthStep& step, const UOp& first_tile, const UOp& tiles);

  // An Index of the element at `column` within the block's tile numbered `tile`.
  UOp At(const UOp& tile, const UOp& term, const UOp& column) const;

 private:
  void PackAcross(const DepthStep& step, const UOp& first_tile, const UOp& tiles);
  void PackAlong(const DepthStep& step, const UOp& first_tile, const UOp& tiles);
  std::function<void(const LoopBindings&, Destination)> TabulateGate(const DepthStep& step);

  NestBuilder& builder_;
  const TilePlan& plan_;
  DType type_;
  int64_t tile_stride_;
  UOp buffer_;
};

// The packed copy of A for one DepthStep and one panel, which is a few strips of `tile_rows` rows.
// If A needs no packing, it is read in place.
class PackedA {
 public:
  PackedA(NestBuilder& builder, const TilePlan& plan, DType type);

  // The row that a strip's tiles start at. A last strip that is short may start early.
  UOp FirstRow(const UOp& strip) const;

  void Pack(const DepthStep& step, const UOp& first_strip, const UOp& strips);

  // The scalar in `row` of the panel's strip numbered `strip`. Rows past the end hold anything.
  UOp Element(const DepthStep& step, const UOp& first_strip, const UOp& strip, int row,
              const UOp& term) const;

 private:
  void PackTransposed(const DepthStep& step, const UOp& first_strip, const UOp& strips);
  UOp At(const UOp& strip, const UOp& row, const UOp& term) const;

  NestBuilder& builder_;
  const TilePlan& plan_;
  DType type_;
  bool shifts_last_strip_;
  int side_ = 1;  // Of a transposed square. The copy starts at a row that is a multiple of it.
  int64_t row_stride_ = 1;
  int64_t term_stride_ = 1;
  int64_t strip_stride_ = 0;
  UOp buffer_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_PACK_H_
