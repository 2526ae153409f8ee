#ifndef UOPD_ENGINE_BACKENDS_GPU_CONTRACTION_PRODUCT_H_
#define UOPD_ENGINE_BACKENDS_GPU_CONTRACTION_PRODUCT_H_

#include <memory>
#include <utility>
#include <vector>

#include "engine/backends/gpu/contraction/plan.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// The stages of one factor's tile, in local memory.
class LocalTile {
 public:
  // `side` is the tile's extent along m or n, and `offset` its place within a stage.
  LocalTile(UOp buffer, const GpuTilePlan& plan, int side, const GpuTilePlan::Copy& copy,
            int offset)
      : side_(side),
        along_depth_(copy.along_depth),
        stride_(plan.LineStride(side, copy)),
        stage_size_(plan.stage_size()),
        offset_(offset),
        buffer_(std::move(buffer)) {}

  const UOp& buffer() const { return buffer_; }
  int side() const { return side_; }
  bool along_depth() const { return along_depth_; }
  UOp Address(const UOp& stage, const UOp& line, const UOp& term) const;

 private:
  int side_;
  bool along_depth_;
  int64_t stride_;
  int64_t stage_size_;
  int64_t offset_;
  UOp buffer_;
};

// A block's sums, spread over its threads' registers.
class BlockProduct {
 public:
  struct Sum {
    UOp row;  // Within the block.
    UOp column;
    UOp value;  // Lowered; its lanes are consecutive columns.
  };

  struct Filling {
    absl::FunctionRef<void()> start_a;
    absl::FunctionRef<void()> start_b;
    absl::FunctionRef<void()> advance;
  };

  virtual ~BlockProduct() = default;

  // Emitted once the first stage is full.
  virtual void Begin() {}
  // Adds the terms that `stage` holds. Among its own work it has each factor start to fill a later
  // stage, and then advances once it has read them all. After that it may start to read `next`.
  virtual void Accumulate(const UOp& stage, const UOp& next, const Filling& filling) = 0;
  // This thread's, with those of a row together.
  virtual std::vector<Sum> Sums() const = 0;
};

// Emits the clearing of the sums. The arguments outlive the result.
std::unique_ptr<BlockProduct> StartProduct(NestBuilder& builder, const GpuTilePlan& plan,
                                           const GpuTarget& target, const UOp& thread,
                                           const LocalTile& a, const LocalTile& b);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_CONTRACTION_PRODUCT_H_
