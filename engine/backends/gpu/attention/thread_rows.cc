#include "engine/backends/gpu/attention/thread_rows.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/loops/intrinsic.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

using Pass = StreamedChain::Pass;
using Reduction = StreamedChain::Reduction;

// Reduces the thread's terms in a fixed tree, to a vector with a lane for each row.
UOp AlongRows(Op op, ThreadPairs terms) {
  UOps rows;
  for (UOps& pairs : terms) {
    for (size_t count = pairs.size(); count > 1; count -= count / 2) {
      for (size_t j = 0; j < count / 2; ++j) pairs[j] = Alu(op, {pairs[j], pairs[count - 1 - j]});
    }
    rows.push_back(Alu(op, {Gep(pairs[0], {0}), Gep(pairs[0], {1})}));
  }
  return Vectorize(rows);
}

// A lowered term with a quicker exp in each factor, where that adds only a small relative error.
UOp WithQuickPowers(const UOp& term, int depth = 0) {
  constexpr int kDeepestFactor = 8;
  if (term.is(Op::kExp) && term.dtype().scalar() == ScalarType::kFloat32)
    return MakeIntrinsic(Intrinsic::kQuickExp, term.dtype(), term.sources());
  if (depth == kDeepestFactor || !term.dtype().is_float() ||
      !term.is({Op::kCast, Op::kMul, Op::kWhere})) {
    return term;
  }
  UOps sources;
  for (const UOp& source : term.sources()) sources.push_back(WithQuickPowers(source, depth + 1));
  return term.WithSources(sources);
}

}  // namespace

UOps TermsOf(const Pass& pass) {
  UOps terms;
  for (const StreamedChain::RunningMaximum& peak : pass.maxima) terms.push_back(peak.term);
  for (const Reduction& reduction : pass.reductions) terms.push_back(reduction.term);
  return terms;
}

ThreadRows::ThreadRows(NestBuilder& builder, Warp& warp, const StreamedChain& chain, TileSpan rows,
                       UOp warp_row, int warp_rows)
    : builder_(builder),
      warp_(warp),
      chain_(chain),
      rows_(std::move(rows)),
      warp_row_(std::move(warp_row)),
      count_(warp_rows / 8),
      pair_(builder.NewLanes(2)) {
  // Every address has the mask's bounds in it, and those depend on the checks of the inputs.
  for (const UOp& flag : NodesOf({RangeEnd(chain.column)}, Op::kLoad)) {
    rows_.bindings =
        rows_.bindings.With(flag, builder.Keep(Vectorizer().Vector(rows_.bindings(flag))));
  }
}

void ThreadRows::SetSums(const UOp& value, int pairs, PairOf pair) {
  sums_[value] = {pairs, std::move(pair)};
}

void ThreadRows::SetColumnValue(const UOp& load, ColumnValue at) {
  column_values_[load] = std::move(at);
}

void ThreadRows::StartPass(const Pass& pass) {
  const auto has_product = [&](bool is_narrow) {
    return std::ranges::any_of(pass.reductions, [&](const Reduction& each) {
      return each.feature && (each.term.dtype().bytes() == 2) == is_narrow;
    });
  };
  has_narrow_weights_ = has_product(true) && !has_product(false);
  const auto start = [&](const UOp& value, Op op) {
    const DType type = value.dtype().Vec(count_);
    const UOp& kept = statistics_[value] = builder_.NewRegister(type);
    builder_.Emit({Store(kept, Const(type, ConstValue(ReduceIdentity(op, value.dtype()))))});
  };
  for (const StreamedChain::RunningMaximum& peak : pass.maxima) {
    start(peak.value, Op::kMax);
    start(peak.previous, Op::kMax);
  }
  for (const Reduction& reduction : pass.reductions) {
    if (!reduction.feature) start(reduction.value, reduction.op);
  }
  // No load is moved across a barrier, so those that a whole row shares are made here.
  DependsOn has_row(chain_.row);
  DependsOn varies(chain_.group ? UOps{chain_.column, chain_.group} : UOps{chain_.column});
  for (const UOp& load : NodesOf(TermsOf(pass), Op::kLoad)) {
    if (!has_row(load) || varies(load) || load.reaches(Op::kAlloc) || row_values_.contains(load))
      continue;
    UOps& values = row_values_[load];
    for (int i = 0; i < count_; ++i) {
      const UOp gated = WithLoadsGated(AtRow(i, rows_.bindings)(load), rows_.Has(Row(i)));
      values.push_back(builder_.Keep(Vectorizer().Vector(gated)));
    }
  }
}

void ThreadRows::AddToStatistics(const Pass& pass, const TileSpan& columns) {
  for (const StreamedChain::RunningMaximum& peak : pass.maxima) {
    const UOp& value = statistics_.at(peak.value);
    const UOp largest =
        AcrossThreads(Op::kMax, AlongRows(Op::kMax, Terms(peak.term, Op::kMax, columns)));
    builder_.Emit({Store(statistics_.at(peak.previous), Load(value)),
                   Store(value, Max(Load(value), largest))});
  }
  // Until the pass ends, each of a row's threads has only its own columns in these.
  for (const Reduction& reduction : pass.reductions) {
    if (reduction.feature) continue;
    const UOp& value = statistics_.at(reduction.value);
    const UOp before = reduction.rescale ? Load(value) * Rescale(reduction) : Load(value);
    const UOp added = AlongRows(reduction.op, Terms(reduction.term, reduction.op, columns));
    builder_.Emit({Store(value, Alu(reduction.op, {before, added}))});
  }
}

ThreadPairs ThreadRows::Weights(const Reduction& product, const TileSpan& columns) const {
  return Terms(product.term, Op::kAdd, columns);
}

UOp ThreadRows::Rescale(const Reduction& reduction) const {
  UOps factors;
  for (int i = 0; i < count_; ++i)
    factors.push_back(RegistersAt(i, 0, {}).Vector(reduction.rescale));
  return Vectorize(factors);
}

void ThreadRows::FinishPass(const Pass& pass) {
  for (const Reduction& reduction : pass.reductions) {
    if (reduction.feature) continue;
    const UOp& partial = statistics_.at(reduction.value);
    builder_.Emit({Store(partial, AcrossThreads(reduction.op, Load(partial)))});
  }
  for (int i = 0; i < count_; ++i) {
    builder_.If(rows_.Has(Row(i)), [&] {
      for (const StreamedChain::Output& output : pass.outputs) Write(output, i);
    });
  }
}

UOp ThreadRows::Row(int i) const { return IndexAdd(warp_row_, WarpSums::Row(warp_, i)); }

LoopBindings ThreadRows::AtRow(int i, const LoopBindings& bindings) const {
  return bindings.With(chain_.row, IndexAdd(rows_.first, Row(i)));
}

UOp ThreadRows::PairPosition(int j) const {
  return LanePosition(WarpSums::FirstColumn(warp_, j), pair_);
}

// Lowers expressions at row i, and at the pair j unless `lanes` is one point.
Vectorizer ThreadRows::RegistersAt(int i, int j, const Lanes& lanes) const {
  Vectorizer vectorizer(lanes);
  for (const auto& [value, kept] : statistics_) vectorizer.Set(value, Gep(Load(kept), {i}));
  for (const auto& [value, sums] : sums_) {
    if (lanes.lane && j < sums.pairs) vectorizer.Set(value, sums.pair(i, j));
  }
  return vectorizer;
}

// The thread's part of a tile of terms, with the identity of `op` past the last column.
ThreadPairs ThreadRows::Terms(const UOp& term, Op op, const TileSpan& columns) const {
  ThreadPairs pairs(count_);
  for (int i = 0; i < count_; ++i) {
    LoopBindings row = AtRow(i, columns.bindings);
    for (const auto& [load, values] : row_values_) row = row.With(load, values[i]);
    for (int j = 0; j < columns.length / 8; ++j) {
      const UOp column = PairPosition(j);
      LoopBindings point = row.With(chain_.column, IndexAdd(columns.first, column));
      for (const auto& [load, at] : column_values_) point = point.With(load, at(columns, column));
      const UOp exists = columns.Has(column);
      const UOp value = WithLoadsGated(point(term), Conjoin(exists, rows_.Has(Row(i))));
      const UOp pair = RegistersAt(i, j, pair_)
                           .Vector(Fold(Where(exists, value, ReduceIdentity(op, term.dtype()))));
      pairs[i].push_back(has_narrow_weights_ && op == Op::kAdd ? WithQuickPowers(pair) : pair);
    }
  }
  return pairs;
}

// All four threads of a row get the same bits.
UOp ThreadRows::AcrossThreads(Op op, const UOp& partial) {
  UOp value = builder_.Keep(partial);
  for (const int distance : {1, 2})
    value = Alu(op, {value, warp_.Shuffle(value, warp_.Lane() ^ distance)});
  return value;
}

void ThreadRows::Write(const StreamedChain::Output& output, int i) {
  const UOp store = AtRow(i, rows_.bindings)(output.store);
  if (!output.feature) {
    return builder_.If(IndexLess(warp_.InQuad(), IndexConst(1)),
                       [&] { builder_.EmitStores({store}, RegistersAt(i, 0, {})); });
  }
  const UOp& end = RangeEnd(output.feature);
  const bool has_whole_pairs = ConstInt(IndexMod(end, 2)) == 0;
  UOps stores;
  for (int j = 0; j < CeilDiv(end.vmax(), 8); ++j) {
    const UOp exists =
        IndexLess(has_whole_pairs ? WarpSums::FirstColumn(warp_, j) : PairPosition(j), end);
    const UOp placed = LoopBindings().With(output.feature, PairPosition(j))(store);
    stores.push_back(
        RegistersAt(i, j, pair_).Store(WithGate(WithLoadsGated(placed, exists), exists)));
  }
  builder_.Emit(std::move(stores));
}

}  // namespace uopd
