#ifndef UOPD_ENGINE_KERNEL_STREAMING_STREAMED_CHAIN_H_
#define UOPD_ENGINE_KERNEL_STREAMING_STREAMED_CHAIN_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/ir/uop.h"
#include "engine/kernel/nest.h"

namespace uopd {

// A kernel of the attention family, restated for an emitter that cannot hold whole rows of scores.
// A block makes one or more passes along its rows, a tile of columns at a time:
//
//   for each pass:
//     for each tile of columns, and each value of `group`, in any fixed order:
//       compute the tile of each of `scores`
//       for each of `maxima`:      previous = value;  value = max(value, the tile's terms)
//       for each of `reductions`:  value = op(value * rescale, the tile's terms)
//       add the tile to `column_sums`
//     store `outputs`
//
// A softmax and its product with values take one pass, and so does either half of their gradient.
//
// Expressions are scalars over the Ranges below. They load only from Params, and from placeholders:
// the `value` and `previous` fields, each a Load of an Alloc for which an emitter substitutes its
// registers. A placeholder stands for the element at the expression's own row, column and feature.
// Nothing may be loaded or stored past the end of a Range, and no term there may count.
struct StreamedChain {
  // The most features of a factor, and of all the products that one pass accumulates.
  static constexpr int64_t kMostFeatures = 256;

  // value[row, column] = sum(feature, of_row[row, feature] * of_column[column, feature])
  //
  // The factors of any product have one type: that of `value`, or float16 or bfloat16 where `value`
  // is float32. They hold no placeholders, and may depend on `group`. A tensor that two products
  // share, such as the keys in a gradient, is the same expression in both.
  struct Scores {
    UOp value;
    UOp feature;
    UOp of_row;
    UOp of_column;
  };

  // A maximum of each row that `reductions` of the same pass use while it still grows. Their terms
  // see it with the whole of the running tile included. It starts as minus infinity.
  struct RunningMaximum {
    UOp value;
    UOp previous;
    UOp term;
  };

  // A statistic:  value[row] = op(column and group, term[row, column])
  // A product:    value[row, feature] = sum(column and group, term * of_column[column, feature])
  //
  // `term` may use the pass's scores and maxima, and the statistics of earlier passes.
  struct Reduction {
    UOp value;
    Op op = Op::kAdd;
    UOp term;
    UOp feature;  // Null for a statistic.
    UOp of_column;
    UOp rescale;  // A function of one running maximum and its previous value; null for none.
  };

  // index[column, feature] += sum(row, term[row, column] * of_row[row, feature])
  //
  // The kernel's serial blocks add to the same elements. `index` may depend on `group`, and holds
  // each column's features one after another. `term` uses no maxima or statistics. Only a policy
  // with `column_sums_from_bytes` gives these.
  struct ColumnSum {
    UOp index;
    UOp term;
    UOp feature;
    UOp of_row;

    DType type() const { return index.dtype().base(); }
  };

  // A Store for each row, and for each `feature` unless that is null. It may use the maxima and
  // reductions of its own pass and of earlier ones.
  struct Output {
    UOp feature;
    UOp store;
  };

  struct Pass {
    std::vector<Scores> scores;
    std::vector<RunningMaximum> maxima;
    std::vector<Reduction> reductions;
    std::vector<ColumnSum> column_sums;
    std::vector<Output> outputs;
  };

  // None if the kernel does not have this form. The scheduler makes no such kernel under a policy
  // that has `streamed_block_rows`.
  static std::optional<StreamedChain> Of(const FusedKernel& kernel);

  UOp block;
  // Offsets within the block. Their ends may depend on `block`, and may be zero or less. Columns
  // that a mask rules out are already left out, so the end of `column` may also load from Params.
  UOp row;
  UOp column;
  UOp group;  // Further terms of each column, such as the query heads that share a key; or null.
  std::vector<Pass> passes;
  // Whether the graph rounds some product's terms to a narrow type. The passes do not.
  bool rounds_products = false;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_STREAMING_STREAMED_CHAIN_H_
