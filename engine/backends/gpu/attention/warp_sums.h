#ifndef UOPD_ENGINE_BACKENDS_GPU_ATTENTION_WARP_SUMS_H_
#define UOPD_ENGINE_BACKENDS_GPU_ATTENTION_WARP_SUMS_H_

#include <functional>
#include <vector>

#include "engine/backends/gpu/threads/warp.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// One factor of a product: a matrix with a line for each row, or for each column, of the sums.
struct FactorView {
  std::function<UOp(const UOp& line, const UOp& term)> at;  // A scalar expression.
  bool along_terms = true;                                  // Its orientation in memory.
  bool is_local = true;  // `at` gives an ungated Load from local memory.
};

// Lowered values in WarpSums' layout. Element [i][j] has the thread's two columns of pair j in its
// row i.
using ThreadPairs = std::vector<UOps>;

// A warp's `rows` x `columns` sums, in registers. Whether or not tensor cores compute them, they
// have mma.sync's layout: thread t has the rows 8 i + t / 4, and in each the pairs of columns that
// start at 8 j + 2 (t % 4). Four neighbouring threads therefore share a row, and sums in this
// layout are already the left factor of another product.
//
// Every product adds its terms in order, so scores have the same bits in all kernels.
class WarpSums {
 public:
  // Emits the clearing of the sums. `rows` is a multiple of 16, and `columns` of 8; of 16 for
  // products of 16-bit floats. So are the depths of products.
  WarpSums(NestBuilder& builder, Warp& warp, DType type, int rows, int columns);

  static UOp Row(const Warp& warp, int i);
  static UOp FirstColumn(const Warp& warp, int j);

  int pairs() const { return pairs_; }
  UOp Pair(int i, int j) const;

  // Multiplies each of the thread's rows by its lane of `factors`.
  void Scale(const UOp& factors);

  // Each adds a product. All of the warp's threads must reach it.
  void AddByMulacc(const FactorView& left, const FactorView& right, int depth);
  void AddByTensorCores(const FactorView& left, const FactorView& right, int depth);
  void AddByTensorCores(const ThreadPairs& left, const FactorView& right);

 private:
  // Sixteen lines and sixteen terms, as four quarters. A left factor's go by lines first.
  UOp HalfFragment(const FactorView& factor, int line, int term, bool is_left) const;
  void AddHalves(const UOps& left, const FactorView& right, int term);
  // The fragments in `left` have the terms `first` and `second`.
  void AddTf32(const UOps& left, const FactorView& right, const UOp& first, const UOp& second);

  NestBuilder& builder_;
  Warp& warp_;
  int tiles_;  // Of 16 rows.
  int pairs_;
  Lanes pair_;
  UOps totals_;  // By tile and pair. Each has the pair of the tile's upper row, then the lower.
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_ATTENTION_WARP_SUMS_H_
