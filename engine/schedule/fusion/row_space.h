#ifndef UOPD_ENGINE_SCHEDULE_FUSION_ROW_SPACE_H_
#define UOPD_ENGINE_SCHEDULE_FUSION_ROW_SPACE_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "engine/kernel/nest.h"
#include "engine/symbolic/ranges.h"

namespace uopd {

// How the nests of one kernel divide into rows.
//
// Rows are numbered as if every symbolic size were at its bound, which is how temporaries are laid
// out, so that addresses stay linear in the row. Only Finish leaves out the rows that do not exist.
//
// If a nest holds partial column sums (nests/column_sums.h), a "row" is one of its blocks, and the
// other nests get a loop over the block's own rows.
class RowSpace {
 public:
  struct Shape {
    int64_t count = 0;          // Of the kernel's rows, or of its blocks.
    int64_t block_length = 0;   // 0 without blocks.
    int64_t rows_of_nests = 0;  // With blocks: how many rows they cover.

    friend bool operator==(const Shape&, const Shape&) = default;
  };

  // The shapes that `nests` may have in common, the better first.
  static std::vector<Shape> ShapesOf(absl::Span<const Nest> nests);

  RowSpace(const Shape& shape, RangeFactory& ranges)
      : shape_(shape), row_(ranges.New(shape.count)) {}

  const Shape& shape() const { return shape_; }
  const UOp& row() const { return row_; }
  bool is_symbolic() const { return limits_ && !limits_->empty(); }

  // The part of `nest` that runs for one value of row(), which replaces its outermost ranges. None
  // if those do not split into these rows, or have other symbolic sizes than an earlier nest's.
  std::optional<Nest> Add(const Nest& nest, RangeFactory& ranges);

  // The kernel that runs such parts for each row that exists.
  FusedKernel Finish(std::vector<Nest> parts, RangeFactory& ranges) const;

 private:
  // A row exists if row % period < end, for each limit. The outermost comes first.
  struct Limit {
    int64_t period = 0;
    UOp end;

    friend bool operator==(const Limit&, const Limit&) = default;
  };
  using Limits = std::vector<Limit>;

  static std::optional<Nest> WithinRow(const Nest& nest, const UOp& row, Limits& limits,
                                       RangeFactory& ranges);
  std::optional<Nest> WithinBlock(const Nest& nest, Limits& limits, RangeFactory& ranges) const;

  Shape shape_;
  UOp row_;
  std::optional<Limits> limits_;  // None until the first nest is added.
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_FUSION_ROW_SPACE_H_
