#ifndef UOPD_ENGINE_LOWER_WARP_H_
#define UOPD_ENGINE_LOWER_WARP_H_

#include <vector>

#include "engine/lower/nest_builder.h"

namespace uopd {

// The operations that a warp's threads do together. Where they are emulated, each thread still gets
// the lanes that it would from the hardware, so the tiling around them can be tested anywhere.
class Warp {
 public:
  Warp(NestBuilder& builder, UOp thread, bool emulated)
      : builder_(builder), thread_(std::move(thread)), emulated_(emulated) {}

  // The thread's place in PTX's fragment layouts: a row or column among 8, and a position among 4.
  UOp Quad() const;
  UOp InQuad() const;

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
};

}  // namespace uopd

#endif  // UOPD_ENGINE_LOWER_WARP_H_
