#ifndef UOPD_ENGINE_BACKENDS_GPU_ATTENTION_THREAD_ROWS_H_
#define UOPD_ENGINE_BACKENDS_GPU_ATTENTION_THREAD_ROWS_H_

#include <functional>

#include "absl/container/flat_hash_map.h"
#include "engine/backends/gpu/attention/tile_span.h"
#include "engine/backends/gpu/attention/warp_sums.h"
#include "engine/backends/gpu/threads/warp.h"
#include "engine/kernel/streaming/streamed_chain.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// All of a thread's work on a StreamedChain but its matrix products: terms, statistics and outputs.
// The thread has the elements that WarpSums lays out: a few rows, numbered i, and in each some
// pairs of columns or features, numbered j. All of a warp's threads must reach each call.
class ThreadRows {
 public:
  using PairOf = std::function<UOp(int i, int j)>;
  using ColumnValue = std::function<UOp(const TileSpan& columns, const UOp& offset)>;

  // The warp has `warp_rows` of the rows, from `warp_row` on. At least the first of `rows` exists.
  // The first three arguments outlive this.
  ThreadRows(NestBuilder& builder, Warp& warp, const StreamedChain& chain, TileSpan rows,
             UOp warp_row, int warp_rows);

  // Its bindings also keep the loads of the mask's bounds in registers.
  const TileSpan& rows() const { return rows_; }

  // Says where the scores or the product with this placeholder are. `pair` gives lowered values.
  void SetSums(const UOp& value, int pairs, PairOf pair);
  // Has terms take a load that whole columns share from elsewhere. `at` gives a scalar expression.
  void SetColumnValue(const UOp& load, ColumnValue at);

  void StartPass(const StreamedChain::Pass& pass);
  // Adds a tile, whose scores are ready, to the pass's maxima and statistics.
  void AddToStatistics(const StreamedChain::Pass& pass, const TileSpan& columns);
  // After that, a product's left factor, with zeros past the last column.
  ThreadPairs Weights(const StreamedChain::Reduction& product, const TileSpan& columns) const;
  // And its `rescale`, with a lane for each row.
  UOp Rescale(const StreamedChain::Reduction& reduction) const;
  // Completes the statistics, and stores the outputs.
  void FinishPass(const StreamedChain::Pass& pass);

 private:
  struct Sums {
    int pairs = 0;
    PairOf pair;
  };

  UOp Row(int i) const;
  LoopBindings AtRow(int i, const LoopBindings& bindings) const;
  UOp PairPosition(int j) const;
  Vectorizer RegistersAt(int i, int j, const Lanes& lanes) const;
  ThreadPairs Terms(const UOp& term, Op op, const TileSpan& columns) const;
  UOp AcrossThreads(Op op, const UOp& partial);
  void Write(const StreamedChain::Output& output, int i);

  NestBuilder& builder_;
  Warp& warp_;
  const StreamedChain& chain_;
  TileSpan rows_;
  UOp warp_row_;
  int count_;  // Of the thread's rows.
  Lanes pair_;
  bool has_narrow_weights_ = false;  // The pass has products, and all of them take 16-bit weights.
  absl::flat_hash_map<UOp, UOp> statistics_;  // Registers with a lane for each row, by placeholder.
  absl::flat_hash_map<UOp, Sums> sums_;       // By placeholder.
  absl::flat_hash_map<UOp, UOps> row_values_;  // Of loads, in each row.
  absl::flat_hash_map<UOp, ColumnValue> column_values_;
};

// The terms of the pass's maxima and reductions.
UOps TermsOf(const StreamedChain::Pass& pass);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_ATTENTION_THREAD_ROWS_H_
