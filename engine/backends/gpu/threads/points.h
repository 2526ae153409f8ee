#ifndef UOPD_ENGINE_BACKENDS_GPU_THREADS_POINTS_H_
#define UOPD_ENGINE_BACKENDS_GPU_THREADS_POINTS_H_

#include <cstdint>

#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// The iterations that one thread runs as one vector, and whether they exist.
struct GpuPlace {
  LoopBindings bindings;
  Lanes lanes;
  UOp exists;
};

// Numbers the vectors among the largest extents of some ranges, for threads to take.
class GpuPoints {
 public:
  // `lanes` divides the last range. With `in_patches`, a warp's numbers cover a patch of the last
  // two ranges that fills whole sectors of memory along either.
  GpuPoints(UOps ranges, int lanes, bool in_patches = false);

  // One more than the highest number. Some numbers have no vector; see GpuPlace::exists.
  int64_t count() const;
  GpuPlace Locate(NestBuilder& builder, const UOp& number, const LoopBindings& outer) const;

  // PackTasks, for a nest whose blocks each take `span` consecutive numbers.
  void PackBlocks(LoopNest& nest, int64_t span) const;

  // For a warp that takes 32 consecutive numbers at a time, one in each lane.
  UOp WarpChunks() const;
  GpuPlace LocateInChunk(NestBuilder& builder, const UOp& chunk, const UOp& lane,
                         const LoopBindings& outer) const;

 private:
  UOps ranges_;
  int lanes_;
  bool in_patches_;
  Ints extents_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_THREADS_POINTS_H_
