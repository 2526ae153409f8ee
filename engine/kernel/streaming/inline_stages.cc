#include "engine/kernel/streaming/inline_stages.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/linear.h"
#include "engine/kernel/axis.h"
#include "engine/kernel/families/contraction.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// Ranges with the same role and the same end are one node.
enum Role : uint16_t { kRow = 900, kColumn, kGroup, kFeature };

// A nest, with the stages that it reads inlined. Placeholders in `value` stand for the row `row`.
struct Stage {
  UOps ranges;
  UOp store;
  UOp value;
  UOp row;
  UOp column;  // Null if it has no scores.
};

bool Has(UOpSpan ranges, const UOp& range) { return std::ranges::count(ranges, range) > 0; }

UOps Without(UOpSpan ranges, const UOp& range) {
  UOps rest(ranges.begin(), ranges.end());
  std::erase(rest, range);
  return rest;
}

// Sets `known` to `value`, and fails if it was something else.
bool Unify(UOp& known, const UOp& value) {
  if (!known) known = value;
  return known == value;
}

// Adds to `bindings` the values of `ranges` for one Range that covers them all, and returns that
// Range. Null if one but the first is symbolic.
UOp Merge(const UOps& ranges, Role role, LoopBindings& bindings) {
  if (!std::all_of(ranges.begin() + 1, ranges.end(), HasConstantExtent)) return {};
  const Axis axis(ranges);
  UOp merged = Range(axis.size(), role);
  bindings = axis.At(merged, bindings);
  return merged;
}

// The 16-bit float that `factor` is, or is a cast of; null if there is none.
UOp AsHalf(const UOp& factor) {
  const UOp value =
      factor.is(Op::kCast) && factor.dtype() == dtypes::kFloat32 ? factor.source(0) : factor;
  return value.dtype() == dtypes::kFloat16 || value.dtype() == dtypes::kBFloat16 ? value : UOp();
}

// The factors of the terms of a sum of products, in the types that StreamedChain promises.
std::optional<std::array<UOp, 2>> Factors(Op op, UOp term) {
  const DType sums = term.dtype();
  if (op != Op::kAdd || (sums != dtypes::kFloat32 && sums != dtypes::kFloat64)) return std::nullopt;
  if (term.is(Op::kCast) && term.source(0).dtype().is_float() &&
      term.source(0).dtype().bytes() <= 2)
    term = term.source(0);
  if (!term.is(Op::kMul)) return std::nullopt;
  const UOp a = AsHalf(term.source(0));
  const UOp b = AsHalf(term.source(1));
  if (sums == dtypes::kFloat32 && a && b && a.dtype() == b.dtype()) return std::array{a, b};
  return std::array{Cast(term.source(0), sums), Cast(term.source(1), sums)};
}

bool RoundsProducts(const Nest& nest) {
  const UOp reduction = ReductionOf(nest);
  const std::optional<family::Factors> factors = family::FindFactors(reduction, nest.ranges);
  return factors && factors->a.dtype() != reduction.dtype();
}

bool IsStageless(const UOp& factor) { return !factor.reaches({Op::kReduce, Op::kAlloc}); }

// The value of each of the writer's ranges at which it stored what `load` reads.
UOps IndicesOf(const UOp& load, const Stage& writer) {
  const Linear stored(AddressOf(writer.store));
  UOps indices;
  UOp rest = AddressOf(load);
  for (const UOp& range : writer.ranges) {
    const int64_t stride = stored.ScaleOf(range);
    indices.push_back(stride > 0 ? IndexDiv(rest, stride) : IndexConst(0));
    if (stride > 0) rest = IndexMod(rest, stride);
  }
  return indices;
}

class Inliner {
 public:
  std::optional<StreamedChain> Run(const FusedKernel& kernel) && {
    if (!std::ranges::all_of(kernel.nests, [&](const Nest& nest) { return Add(nest); }) ||
        (all_.reductions.empty() && all_.column_sums.empty())) {
      return std::nullopt;
    }
    chain_.block = kernel.row;
    if (ConstInt(RangeEnd(chain_.group)) == 1) chain_.group = {};
    chain_.passes = {std::move(all_)};
    return std::move(chain_);
  }

 private:
  bool Add(const Nest& nest) {
    if (nest.stores.size() != 1 || HasSerialRange(nest) || nest.stores[0].reaches(Op::kScan))
      return false;
    Stage stage = {nest.ranges, nest.stores[0]};
    Simplifier inlined;
    for (const UOp& load : LoadsOf(nest)) {
      if (!BufferOf(load).is(Op::kDefineLocal)) continue;
      const UOp value = Read(load, stage);
      if (!value) return false;
      inlined.Replace(load, value);
    }
    const UOp reduction = ReductionOf(nest);
    chain_.rounds_products |= RoundsProducts(nest);
    if (reduction && Has(ReduceRanges(reduction), stage.row))
      return AddColumnSum(stage, reduction, inlined(ReduceValue(reduction)));
    if (reduction && !stage.row && nest.ranges.size() >= 2) {
      // The scheduler lays out scores with their rows and columns last.
      stage.row = nest.ranges[nest.ranges.size() - 2];
      stage.column = nest.ranges.back();
    } else if (reduction) {
      const UOp result = AddReduction(stage, reduction, inlined(ReduceValue(reduction)));
      if (!result) return false;
      inlined.Replace(reduction, result);
      stage.column = {};
    }
    if (!Has(nest.ranges, stage.row)) return false;
    stage.value = inlined(StoreValue(stage.store));
    if (!BufferOf(stage.store).is(Op::kDefineLocal)) return AddOutput(stage);
    writers_[BufferOf(stage.store)] = stage;
    return true;
  }

  // The value of a load from an earlier stage, which also shows the reader's row and column. Null
  // unless all of its loads agree on those.
  UOp Read(const UOp& load, Stage& reader) const {
    const auto found = writers_.find(BufferOf(load));
    if (found == writers_.end() || IndexGate(AccessIndex(load)) ||
        NodesOf({load}, Op::kLoad).size() > 1) {
      return {};
    }
    const Stage& writer = found->second;
    Simplifier placed(writer.ranges, IndicesOf(load, writer));
    if (!Unify(reader.row, placed(writer.row)) ||
        (writer.column && !Unify(reader.column, placed(writer.column)))) {
      return {};
    }
    return placed(writer.value);
  }

  bool BindRow(const Stage& stage, LoopBindings& bindings) {
    if (!Has(stage.ranges, stage.row) || !Unify(chain_.row, Range(RangeEnd(stage.row), kRow)))
      return false;
    bindings = bindings.With(stage.row, chain_.row);
    return true;
  }

  // `ranges` are the stage's column and its groups.
  bool BindColumn(const Stage& stage, UOpSpan ranges, LoopBindings& bindings) {
    if (!Has(ranges, stage.column) || !Unify(chain_.column, Range(RangeEnd(stage.column), kColumn)))
      return false;
    bindings = bindings.With(stage.column, chain_.column);
    const UOps groups = Without(ranges, stage.column);
    const UOp group = groups.empty() ? Range(1, kGroup) : Merge(groups, kGroup, bindings);
    return group && Unify(chain_.group, group);
  }

  // The scheduler puts such a stage's feature last.
  bool AddColumnSum(const Stage& stage, const UOp& reduce, const UOp& term) {
    if (!Unify(chain_.row, Range(RangeEnd(stage.row), kRow))) return false;
    LoopBindings bindings = LoopBindings().With(stage.row, chain_.row);
    const UOp feature = Merge({stage.ranges.back()}, kFeature, bindings);
    if (!BindColumn(stage, Without(stage.ranges, stage.ranges.back()), bindings)) return false;
    const auto factors = Factors(ReduceOp(reduce), bindings(term));
    if (!factors || MaxExtent(feature) > StreamedChain::kMostFeatures) return false;
    auto [weight, of_row] = *factors;
    if (IsStageless(weight)) std::swap(weight, of_row);
    if (!IsStageless(of_row) || DependsOn(chain_.column)(of_row) || DependsOn(feature)(weight) ||
        weight.reaches(Op::kAlloc)) {
      return false;
    }
    weight = WithoutContractions(weight);
    all_.column_sums.push_back({bindings(AccessIndex(stage.store)), weight, feature, of_row});
    return static_cast<bool>(weight);
  }

  // Returns what stands for the result in the stage's own ranges; null on failure. Until an output
  // reads it, a product's placeholder is indexed by its feature.
  UOp AddReduction(const Stage& stage, const UOp& reduce, const UOp& term) {
    LoopBindings bindings;
    if (!BindRow(stage, bindings) || !BindColumn(stage, ReduceRanges(reduce), bindings)) return {};

    const int number = ++placeholders_;
    StreamedChain::Reduction reduction = {NumberedPlaceholder(number, reduce.dtype()),
                                          ReduceOp(reduce)};
    UOp result = reduction.value;
    const UOps features = Without(stage.ranges, stage.row);
    if (features.empty()) {
      reduction.term = bindings(term);
    } else {
      reduction.feature = Merge(features, kFeature, bindings);
      if (!reduction.feature || !Factorize(bindings(term), reduction)) return {};
      result = Load(Index(Alloc(number, reduce.dtype(), StreamedChain::kMostFeatures),
                          {Flatten(features, MaxExtents(features))}));
      products_[BufferOf(result)] = all_.reductions.size();
    }
    const auto is_product = [&](const UOp& buffer) { return products_.contains(buffer); };
    if (std::ranges::any_of(NodesOf({reduction.term}, Op::kAlloc), is_product)) return {};
    reduction.term = WithoutContractions(reduction.term);
    if (!reduction.term) return {};
    all_.reductions.push_back(std::move(reduction));
    return result;
  }

  bool Factorize(const UOp& term, StreamedChain::Reduction& product) const {
    const auto factors = Factors(product.op, term);
    if (!factors || MaxExtent(product.feature) > StreamedChain::kMostFeatures) return false;
    const size_t weight = IsStageless((*factors)[0]) ? 1 : 0;
    product.term = (*factors)[weight];
    product.of_column = (*factors)[1 - weight];
    return IsStageless(product.of_column) && !DependsOn(chain_.row)(product.of_column) &&
           !DependsOn(product.feature)(product.term);
  }

  UOp WithoutContractions(const UOp& term) {
    Simplifier replaced;
    for (const UOp& contraction : NodesOf({term}, Op::kReduce)) {
      UOp& value = scores_[contraction];
      if (!value) value = AddScores(contraction);
      if (!value) return {};
      replaced.Replace(contraction, value);
    }
    return replaced(term);
  }

  UOp AddScores(const UOp& contraction) {
    UOps terms = Concatenated(ReduceRanges(contraction), {});
    if (const auto symbolic = std::ranges::find(terms, false, HasConstantExtent);
        symbolic != terms.end()) {
      std::rotate(terms.begin(), symbolic, symbolic + 1);
    }
    LoopBindings bindings;
    const UOp feature = terms.empty() ? UOp() : Merge(terms, kFeature, bindings);
    if (!feature || MaxExtent(feature) > StreamedChain::kMostFeatures) return {};
    const auto factors = Factors(ReduceOp(contraction), bindings(ReduceValue(contraction)));
    if (!factors || !std::ranges::all_of(*factors, IsStageless)) return {};
    auto [of_row, of_column] = *factors;
    if (DependsOn(chain_.column)(of_row)) std::swap(of_row, of_column);
    if (DependsOn(chain_.column)(of_row) || DependsOn(chain_.row)(of_column)) return {};
    all_.scores.push_back(
        {NumberedPlaceholder(++placeholders_, contraction.dtype()), feature, of_row, of_column});
    return all_.scores.back().value;
  }

  // An output has the features of the products that it reads, and reads each at its own.
  bool AddOutput(const Stage& stage) {
    LoopBindings bindings;
    if (stage.column || !BindRow(stage, bindings)) return false;
    const auto products_in = [&](const UOp& expression) {
      UOps loads = NodesOf({expression}, Op::kLoad);
      std::erase_if(loads, [&](const UOp& load) { return !products_.contains(BufferOf(load)); });
      return loads;
    };
    StreamedChain::Output output;
    if (UOps features = Without(stage.ranges, stage.row); !features.empty()) {
      const UOps products = products_in(stage.value);
      if (products.empty()) return false;
      SortByStride(features, AddressOf(products[0]));
      output.feature = Merge(features, kFeature, bindings);
      if (!output.feature) return false;
    }
    const UOp store = bindings(Store(AccessIndex(stage.store), stage.value));
    Simplifier unindexed;
    for (const UOp& load : products_in(store)) {
      const StreamedChain::Reduction& product = all_.reductions[products_.at(BufferOf(load))];
      if (AddressOf(load) != product.feature || product.feature != output.feature) return false;
      unindexed.Replace(load, product.value);
    }
    output.store = unindexed(store);
    if (output.store.reaches(Op::kDefineLocal)) return false;
    all_.outputs.push_back(std::move(output));
    return true;
  }

  StreamedChain chain_;
  StreamedChain::Pass all_;
  int placeholders_ = 0;
  absl::flat_hash_map<UOp, Stage> writers_;    // The latest of each local buffer.
  absl::flat_hash_map<UOp, UOp> scores_;       // The placeholder of each contraction.
  absl::flat_hash_map<UOp, size_t> products_;  // By the Alloc of their indexed placeholders.
};

}  // namespace

std::optional<StreamedChain> InlineStages(const FusedKernel& kernel) {
  return Inliner().Run(kernel);
}

UOp NumberedPlaceholder(int number, DType type) {
  return Load(Index(Alloc(number, type, 1), {IndexConst(0)}));
}

}  // namespace uopd
