#ifndef UOPD_TESTS_REFERENCE_IDIOMS_H_
#define UOPD_TESTS_REFERENCE_IDIOMS_H_

#include <cstdint>

#include "engine/ir/build.h"

// The graphs by which tensor libraries spell larger operations, and which the compiler recognizes.

namespace uopd::reference {

UOps ShapeOf(const UOp& x);
// By numpy's rules.
UOp BroadcastTo(const UOp& x, const Dims& shape);
UOp Transpose(const UOp& x, size_t a, size_t b);
// Each changes one axis.
UOp PadAxis(const UOp& x, size_t axis, int64_t before, int64_t after);
UOp ShrinkAxis(const UOp& x, size_t axis, const Dims::Dim& offset, const Dims::Dim& size);
// Replaces `count` axes from `axis` by `sizes`.
UOp SpliceAxes(const UOp& x, size_t axis, size_t count, const Dims& sizes);
UOp PadWith(const UOp& x, size_t axis, int64_t before, int64_t after, const UOp& value);
// Drops the axes.
UOp ReduceAway(Op op, const UOp& x, const Ints& axes);

struct Window {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
};

// [..., n1, n2] to [..., count1, count2, size1, size2], by repeating, shrinking and reshaping.
UOp Windows(const UOp& x, const std::vector<Window>& windows);

// The gradient that `view`, a chain of movement ops on `base`, passes back to it.
UOp TransposeView(const UOp& view, const UOp& base, UOp gradient);

// Along the last axis, as a reduction of padded windows.
UOp Cumulative(Op op, const UOp& x);
// A cumulative sum of ones, less one.
UOp Arange(int64_t length, DType type);

// [..., m, k] by [..., k, n].
UOp Matmul(const UOp& a, const UOp& b);

}  // namespace uopd::reference

#endif  // UOPD_TESTS_REFERENCE_IDIOMS_H_
