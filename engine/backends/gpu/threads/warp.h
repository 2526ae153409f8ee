#ifndef UOPD_ENGINE_BACKENDS_GPU_THREADS_WARP_H_
#define UOPD_ENGINE_BACKENDS_GPU_THREADS_WARP_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// The operations that a warp's threads do together. If `emulated`, as on OpenCL, Shuffle and
// MultiplyAdd go through local memory, with the same lanes. Ballot and LoadMatrices do not.
class Warp {
 public:
  Warp(NestBuilder& builder, UOp thread, bool emulated)
      : builder_(builder), thread_(std::move(thread)), emulated_(emulated) {}

  // The thread's place in PTX's fragment layouts: a row or column among 8, and a position among 4.
  UOp Quad() const;
  UOp InQuad() const;

  UOp Lane() const;

  // The lowered `value` of the warp's thread number `lane`. All threads must reach these two.
  UOp Shuffle(const UOp& value, const UOp& lane);
  // See Intrinsic::kBallot.
  UOp Ballot(const UOp& condition);

  // See Intrinsic::kMatrices. `address` is of this thread's row in `buffer`.
  UOp LoadMatrices(const UOp& buffer, const UOp& address, bool transposed) const;

  // Adds a[i] times b[j] to the register totals[i * b.size() + j]. All threads must reach it.
  void MultiplyAdd(const UOps& a, const UOps& b, const UOps& totals);

 private:
  // Publishes fragments. Element `lane` of thread t's fragment i is at (i * threads + t) * lanes +
  // lane.
  void Share(const UOps& fragments, UOp& buffer);
  UOp First() const;

  NestBuilder& builder_;
  UOp thread_;
  bool emulated_;
  UOp shared_a_;
  UOp shared_b_;
  absl::flat_hash_map<DType, UOp> exchanges_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_THREADS_WARP_H_
