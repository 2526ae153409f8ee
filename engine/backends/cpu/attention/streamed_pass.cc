#include "engine/backends/cpu/attention/streamed_pass.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/backends/cpu/attention/local_matrix.h"
#include "engine/backends/cpu/caches/prefetch.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

using Pass = StreamedChain::Pass;
using Reduction = StreamedChain::Reduction;
using Matrices = absl::flat_hash_map<UOp, LocalMatrix>;

// A product's factor, in the type of its sums.
UOp Widened(const UOp& factor, const UOp& sum) { return Fold(Cast(factor, sum.dtype())); }

// Adds to `bindings` that each key of `matrices` is its matrix's element at this place.
LoopBindings WithElements(LoopBindings bindings, const Matrices& matrices, const UOp& line,
                          const UOp& position) {
  for (const auto& [node, matrix] : matrices)
    bindings = bindings.With(node, Fold(Cast(Load(matrix.At(line, position)), node.dtype())));
  return bindings;
}

class BlockLowering {
 public:
  BlockLowering(NestBuilder& builder, const CpuTarget& target, const StreamedChain& chain,
                const StreamedPlan& plan, const UOp& block, const UOp& turn, const Share& share)
      : builder_(builder),
        matrices_(builder, target),
        chain_(chain),
        plan_(plan),
        share_(share),
        owns_rows_(share.Has(turn)),
        block_(LoopBindings().With(chain.block, block)),
        rows_(Whole(chain.row)) {}

  void Run() && {
    builder_.If(IndexLess(IndexConst(0), rows_.count), [&] {
      for (const Pass& pass : chain_.passes) {
        for (const auto& maximum : pass.maxima) StartResult(maximum.value, Op::kMax, {});
        for (const Reduction& each : pass.reductions)
          StartResult(each.value, each.op, each.feature);
        const Interval groups = Whole(chain_.group);
        builder_.Loop(groups.count, [&](const UOp& group) {
          group_ = groups.At(group, block_);
          Sweep(pass);
        });
        builder_.If(owns_rows_, [&] {
          for (const StreamedChain::Output& output : pass.outputs) StoreOutput(output);
        });
      }
    });
  }

 private:
  Interval Whole(const UOp& range) const {
    return range ? Interval{range, IndexConst(0), block_(RangeEnd(range))} : Interval();
  }

  LocalMatrix NewForRows(DType type, const Interval& lines = {}) {
    return matrices_.New(type, lines.most(), rows_.most());
  }

  // Covers the block's rows with whole vectors.
  void ForEachVector(NestBuilder::VectorBody body) {
    builder_.Loop(PartCount(rows_.count, plan_.lanes), [&](const UOp& vector) {
      const Lanes lanes = builder_.NewLanes(plan_.lanes);
      body(LanePosition(IndexMul(vector, plan_.lanes), lanes), lanes);
    });
  }

  void StartResult(const UOp& value, Op op, const UOp& feature) {
    const Interval features = Whole(feature);
    const LocalMatrix result = NewForRows(value.dtype(), features);
    builder_.Loop(features.count, [&](const UOp& line) {
      ForEachVector([&](const UOp& row, const Lanes& lanes) {
        builder_.EmitStores({Store(result.At(line, row), ReduceIdentity(op, value.dtype()))},
                            Vectorizer(lanes));
      });
    });
    (feature ? products_ : per_row_)[value] = result;
  }

  // The loads in the pass's terms that vary from row to row, and can be made before any score.
  UOps RowLoads(const Pass& pass) const {
    UOps terms;
    for (const auto& maximum : pass.maxima) terms.push_back(maximum.term);
    for (const Reduction& each : pass.reductions) terms.push_back(each.term);
    for (const auto& sum : pass.column_sums) terms.push_back(sum.term);
    UOps loads = NodesOf(terms, Op::kLoad);
    std::erase_if(loads, [&](const UOp& load) {
      return load.reaches(Op::kAlloc) || !DependsOn(chain_.row)(load);
    });
    return loads;
  }

  // Runs one pass along the rows, for one value of the group.
  void Sweep(const Pass& pass) {
    std::vector<LocalMatrix> of_row;
    of_row.reserve(pass.scores.size() + pass.column_sums.size());
    for (const auto& scores : pass.scores) {
      of_row.push_back(matrices_.Pack(Widened(scores.of_row, scores.value), group_,
                                      Whole(scores.feature), rows_));
    }
    for (const auto& sum : pass.column_sums) {
      of_row.push_back(
          matrices_.Pack(Cast(sum.of_row, sum.type()), group_, rows_, Whole(sum.feature)));
    }
    UOps per_score;
    for (const UOp& load : RowLoads(pass)) {
      if (DependsOn(chain_.column)(load)) {
        per_score.push_back(load);
      } else {
        per_row_[load] = matrices_.Pack(load, group_, {}, rows_);
      }
    }

    // Every block must give a column to the same part, so tiles start where the sums' own do.
    const int64_t length = plan_.tile_columns;
    const UOp place = pass.column_sums.empty() ? IndexConst(0) : FirstPlace(pass.column_sums[0]);
    const UOp phase = IndexMod(place, length);
    const UOp all = Whole(chain_.column).count;
    builder_.Loop(PartCount(IndexAdd(all, phase), length), [&](const UOp& tile) {
      const UOp start = IndexSub(IndexMul(tile, length), phase);
      const UOp first = IndexMax(start, IndexConst(0));
      const UOp count = IndexSub(IndexMin(IndexAdd(start, length), all), first);
      columns_ = {chain_.column, first, IndexMin(count, IndexConst(length))};
      const UOp owns_columns = pass.column_sums.empty()
                                   ? BoolConst(false)
                                   : share_.Has(IndexAdd(IndexDiv(place, length), tile));
      builder_.If(Fold(owns_rows_ | owns_columns), [&] {
        per_score_.clear();
        of_column_.clear();
        for (const UOp& load : per_score)
          per_score_[load] = matrices_.Pack(load, group_, columns_, rows_);
        Tile(pass, of_row, owns_columns);
      });
    });
  }

  // The number of the block's first column, among all those that the kernel has sums for.
  UOp FirstPlace(const StreamedChain::ColumnSum& sum) const {
    const LoopBindings origin =
        group_.With(chain_.column, IndexConst(0)).With(sum.feature, IndexConst(0));
    return IndexDiv(origin(IndexIndices(sum.index)[0]), MaxExtent(sum.feature));
  }

  // `of_row` has the factors of the pass's scores, and then those of its column sums.
  void Tile(const Pass& pass, const std::vector<LocalMatrix>& of_row, const UOp& owns_columns) {
    for (size_t i = 0; i < pass.scores.size(); ++i) ComputeScores(pass.scores[i], of_row[i]);
    for (const auto& maximum : pass.maxima) RaiseMaximum(maximum);
    const Matrices rescales = Rescales(pass);
    const Matrices weights = EvaluateTerms(pass, rescales);
    builder_.If(owns_rows_, [&] {
      for (const Reduction& product : pass.reductions) {
        if (!product.feature) continue;
        AddProduct(product, weights.at(Widened(product.term, product.value)), rescales);
      }
    });
    builder_.If(owns_columns, [&] {
      for (size_t i = 0; i < pass.column_sums.size(); ++i) {
        const auto& sum = pass.column_sums[i];
        AddColumnSum(sum, weights.at(Fold(Cast(sum.term, sum.type()))),
                     of_row[pass.scores.size() + i]);
      }
    });
  }

  // The tile's part of a factor, with a line for each column.
  LocalMatrix OfColumn(const UOp& factor, const UOp& feature) {
    if (const auto found = of_column_.find(factor); found != of_column_.end()) return found->second;
    const LocalMatrix packed = matrices_.Pack(factor, group_, columns_, Whole(feature));
    return of_column_[factor] = packed;
  }

  void ComputeScores(const StreamedChain::Scores& scores, const LocalMatrix& of_row) {
    const LocalMatrix factor = OfColumn(Widened(scores.of_column, scores.value), scores.feature);
    const LocalMatrix tile = NewForRows(scores.value.dtype(), columns_);
    matrices_.Multiply(
        columns_, rows_, Whole(scores.feature),
        [&](const UOp& column, const UOp& feature) { return factor.At(column, feature); }, of_row,
        [&](const UOp& column, const UOp& row, const UOp& sum) {
          return Store(tile.At(column, row), sum);
        });
    per_score_[scores.value] = tile;
  }

  // `terms` at one of the tile's columns, for a vector of rows that may run past the last.
  UOps At(UOpSpan terms, const UOp& column, const UOp& row) const {
    const LoopBindings point = columns_.At(column, rows_.At(row, group_));
    UOps values = WithElements(WithElements(point, per_row_, IndexConst(0), row), per_score_,
                               column, row)(terms);
    DependsOn moves(NodesOf({row}, Op::kRange));
    for (UOp& value : values) {
      value = ReplaceLoads(value, [&](const UOp& load) {
        const bool may_not_exist = BufferOf(load).is(Op::kParam) && moves(load);
        return may_not_exist ? WithGate(load, IndexLess(row, rows_.count)) : load;
      });
    }
    return values;
  }

  // Also keeps the terms, which the weights are a function of.
  void RaiseMaximum(const StreamedChain::RunningMaximum& maximum) {
    const DType type = maximum.value.dtype();
    const LocalMatrix terms = NewForRows(type, columns_);
    const LocalMatrix previous = per_row_[maximum.previous] = NewForRows(type);
    ForEachVector([&](const UOp& row, const Lanes& lanes) {
      const UOp value = per_row_.at(maximum.value).At(IndexConst(0), row);
      builder_.EmitStores({Store(previous.At(IndexConst(0), row), Load(value))}, Vectorizer(lanes));
      const UOp peak = builder_.NewRegister(type.Vec(lanes.count()));
      builder_.Emit({Store(peak, Vectorizer(lanes).Vector(Load(value)))});
      builder_.Loop(columns_.count, [&](const UOp& column) {
        const UOp term = At({maximum.term}, column, row)[0];
        Vectorizer vectorizer(lanes);
        builder_.Emit({vectorizer.Store(Store(terms.At(column, row), term)),
                       Store(peak, Alu(Op::kMax, {Load(peak), vectorizer.Vector(term)}))});
      });
      StoreVector(value, lanes, Load(peak));
    });
    per_score_[maximum.term] = terms;
  }

  // Stores a lowered vector at a scalar `index` of the lanes.
  void StoreVector(const UOp& index, const Lanes& lanes, const UOp& vector) {
    const UOp value = Placeholder(index.dtype().base(), lanes.lane);
    Vectorizer vectorizer(lanes);
    vectorizer.Set(value, vector);
    builder_.EmitStores({Store(index, value)}, std::move(vectorizer));
  }

  // What each row's sums so far are multiplied by, by the expression for it.
  Matrices Rescales(const Pass& pass) {
    Matrices rescales;
    for (const Reduction& each : pass.reductions) {
      if (!each.rescale || rescales.contains(each.rescale)) continue;
      const LocalMatrix factors = rescales[each.rescale] = NewForRows(each.rescale.dtype());
      ForEachVector([&](const UOp& row, const Lanes& lanes) {
        builder_.EmitStores(
            {Store(factors.At(IndexConst(0), row), At({each.rescale}, IndexConst(0), row)[0])},
            Vectorizer(lanes));
      });
    }
    return rescales;
  }

  static UOp Earlier(const Reduction& reduction, const UOp& result, const Matrices& rescales,
                     const UOp& row) {
    if (!reduction.rescale) return Load(result);
    return Load(result) * Load(rescales.at(reduction.rescale).At(IndexConst(0), row));
  }

  // Adds the tile to the statistics, and returns the products' weights by their expressions. One
  // loop does both, so that they share their powers.
  Matrices EvaluateTerms(const Pass& pass, const Matrices& rescales) {
    std::vector<Reduction> statistics;
    UOps terms;
    Matrices weights;
    for (const Reduction& each : pass.reductions) {
      if (each.feature) continue;
      statistics.push_back(each);
      terms.push_back(each.term);
    }
    const auto add_weight = [&](const UOp& weight) {
      if (weights.contains(weight)) return;
      weights[weight] = NewForRows(weight.dtype(), columns_);
      terms.push_back(weight);
    };
    for (const Reduction& each : pass.reductions) {
      if (each.feature) add_weight(Widened(each.term, each.value));
    }
    for (const auto& sum : pass.column_sums) add_weight(Fold(Cast(sum.term, sum.type())));

    ForEachVector([&](const UOp& row, const Lanes& lanes) {
      UOps totals;
      for (const Reduction& each : statistics) {
        totals.push_back(builder_.NewRegister(each.value.dtype().Vec(lanes.count())));
        const UOp identity = ReduceIdentity(each.op, each.value.dtype());
        builder_.Emit({Store(totals.back(), Vectorizer(lanes).Vector(identity))});
      }
      builder_.Loop(columns_.count, [&](const UOp& column) {
        UOps stores = At(terms, column, row);
        Vectorizer vectorizer(lanes);
        for (size_t i = 0; i < stores.size(); ++i) {
          stores[i] =
              i < totals.size()
                  ? Store(totals[i],
                          Alu(statistics[i].op, {Load(totals[i]), vectorizer.Vector(stores[i])}))
                  : vectorizer.Store(Store(weights.at(terms[i]).At(column, row), stores[i]));
        }
        builder_.Emit(std::move(stores));
        if (plan_.prefetches) PrefetchNextTile(pass, column, row, lanes);
      });
      for (size_t i = 0; i < totals.size(); ++i) {
        const UOp result = per_row_.at(statistics[i].value).At(IndexConst(0), row);
        const UOp earlier = Vectorizer(lanes).Vector(Earlier(statistics[i], result, rescales, row));
        StoreVector(result, lanes, Alu(statistics[i].op, {earlier, Load(totals[i])}));
      }
    });
    return weights;
  }

  // Each vector of rows asks for its share of the lines of one of the next tile's columns.
  void PrefetchNextTile(const Pass& pass, const UOp& column, const UOp& row, const Lanes& lanes) {
    const UOp vector = IndexDiv(row, lanes.count());
    const int64_t vectors = CeilDiv(rows_.most(), lanes.count());
    const LoopBindings later = columns_.At(IndexAdd(column, plan_.tile_columns), group_);
    UOps prefetches;
    const auto ask_for = [&](const UOp& factor, const UOp& feature) {
      for (const UOp& load : feature ? NodesOf({factor}, Op::kLoad) : UOps()) {
        // A prefetch computes its address for columns that may not exist.
        DependsOn moves({chain_.column, feature});
        if (StrideOf(AddressOf(load), feature) != 1 ||
            std::ranges::any_of(NodesOf({AddressOf(load)}, Op::kLoad), std::ref(moves))) {
          continue;
        }
        const int64_t share = CeilDiv(CeilDiv(MaxExtent(feature), LineElements(load)), vectors);
        const LoopBindings first =
            later.With(feature, IndexMul(vector, share * LineElements(load)));
        for (int64_t line = 0; line < share; ++line) {
          const UOp prefetch = PrefetchAt(load, first, line * LineElements(load));
          if (std::ranges::count(prefetches, prefetch) == 0) prefetches.push_back(prefetch);
        }
      }
    };
    for (const auto& scores : pass.scores) ask_for(scores.of_column, scores.feature);
    for (const Reduction& each : pass.reductions) ask_for(each.of_column, each.feature);
    builder_.Emit(std::move(prefetches));
  }

  void AddProduct(const Reduction& product, const LocalMatrix& weights, const Matrices& rescales) {
    const LocalMatrix factor = OfColumn(Widened(product.of_column, product.value), product.feature);
    matrices_.Multiply(
        Whole(product.feature), rows_, columns_,
        [&](const UOp& feature, const UOp& column) { return factor.At(column, feature); }, weights,
        [&](const UOp& feature, const UOp& row, const UOp& sum) {
          const UOp result = products_.at(product.value).At(feature, row);
          return Store(result, Earlier(product, result, rescales, row) + sum);
        });
  }

  void AddColumnSum(const StreamedChain::ColumnSum& sum, const LocalMatrix& weights,
                    const LocalMatrix& of_row) {
    const Interval features = Whole(sum.feature);
    const LocalMatrix tile = matrices_.New(sum.type(), columns_.most(), features.most());
    matrices_.Multiply(
        columns_, features, rows_,
        [&](const UOp& column, const UOp& row) { return weights.At(column, row); }, of_row,
        [&](const UOp& column, const UOp& feature, const UOp& total) {
          return Store(tile.At(column, feature), total);
        });
    matrices_.ForEach(columns_, features, [&](const UOp& column, const UOp& feature) {
      const UOp result = features.At(feature, columns_.At(column, group_))(sum.index);
      return Store(result, Load(result) + Load(tile.At(column, feature)));
    });
  }

  void StoreOutput(const StreamedChain::Output& output) {
    const Interval features = Whole(output.feature);
    const bool runs_along_rows =
        !output.feature || StrideOf(AddressOf(output.store), chain_.row) == 1;
    Matrices products;
    for (const UOp& load : NodesOf({output.store}, Op::kLoad)) {
      const auto found = products_.find(load);
      if (found == products_.end()) continue;
      products[load] =
          runs_along_rows ? found->second : matrices_.Transposed(found->second, features, rows_);
    }
    Matrices statistics = per_row_;
    absl::erase_if(statistics, [](const auto& each) { return !each.first.reaches(Op::kAlloc); });
    matrices_.ForEach(runs_along_rows ? features : rows_, runs_along_rows ? rows_ : features,
                      [&](const UOp& line, const UOp& position) {
                        const UOp& row = runs_along_rows ? position : line;
                        const UOp& feature = runs_along_rows ? line : position;
                        const LoopBindings point = features.At(feature, rows_.At(row, block_));
                        return WithElements(WithElements(point, statistics, IndexConst(0), row),
                                            products, line, position)(output.store);
                      });
  }

  NestBuilder& builder_;
  MatrixBuilder matrices_;
  const StreamedChain& chain_;
  const StreamedPlan& plan_;
  const Share& share_;
  UOp owns_rows_;
  LoopBindings block_;
  LoopBindings group_;  // Of the block and the running group.
  Interval rows_;
  Interval columns_;  // Of the running tile.
  // By the node that each stands for. Their positions are the block's rows.
  Matrices per_row_;
  Matrices per_score_;
  Matrices products_;
  Matrices of_column_;  // By factor.
};

}  // namespace

UOp Share::Has(const UOp& number) const {
  return IndexLess(IndexMod(IndexSub(number, part), parts), IndexConst(1));
}

void EmitBlock(NestBuilder& builder, const CpuTarget& target, const StreamedChain& chain,
               const StreamedPlan& plan, const UOp& block, const UOp& turn, const Share& share) {
  BlockLowering(builder, target, chain, plan, block, turn, share).Run();
}

}  // namespace uopd
