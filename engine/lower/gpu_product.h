#ifndef UOPD_ENGINE_LOWER_GPU_PRODUCT_H_
#define UOPD_ENGINE_LOWER_GPU_PRODUCT_H_

#include <memory>
#include <vector>

#include "engine/lower/nest_builder.h"
#include "engine/optimize/gpu_plan.h"

namespace uopd {

// Two stages of one factor's tile, in local memory.
class LocalTile {
 public:
  // `side` is the tile's extent along m or n.
  LocalTile(NestBuilder& builder, const GpuTilePlan& plan, int side, bool along_depth);

  const UOp& buffer() const { return buffer_; }
  int side() const { return side_; }
  bool along_depth() const { return along_depth_; }
  UOp Address(const UOp& stage, const UOp& line, const UOp& term) const;

 private:
  int side_;
  bool along_depth_;
  int64_t stride_;
  int64_t stage_size_;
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

  virtual ~BlockProduct() = default;

  // Adds the terms that one stage of the tiles holds.
  virtual void Accumulate(const UOp& stage) = 0;
  // This thread's, with those of a row together.
  virtual std::vector<Sum> Sums() const = 0;
};

// Emits the clearing of the sums. The arguments outlive the result.
std::unique_ptr<BlockProduct> StartProduct(NestBuilder& builder, const GpuTilePlan& plan,
                                           const Target& target, const UOp& thread,
                                           const LocalTile& a, const LocalTile& b);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOWER_GPU_PRODUCT_H_
