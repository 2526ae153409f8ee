#include "engine/backends/gpu/attention/warp_sums.h"

#include <utility>

#include "engine/backends/gpu/threads/sizing.h"
#include "engine/ir/build.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

UOp Element(const FactorView& factor, const UOp& line, const UOp& term) {
  return Vectorizer().Vector(factor.at(line, term));
}

}  // namespace

WarpSums::WarpSums(NestBuilder& builder, Warp& warp, DType type, int rows, int columns)
    : builder_(builder),
      warp_(warp),
      tiles_(rows / 16),
      pairs_(columns / 8),
      pair_(builder.NewLanes(2)),
      totals_(builder.ClearedRegisters(type.Vec(4), tiles_ * pairs_)) {}

UOp WarpSums::Row(const Warp& warp, int i) { return IndexAdd(warp.Quad(), int64_t{8} * i); }

UOp WarpSums::FirstColumn(const Warp& warp, int j) {
  return IndexAdd(IndexMul(warp.InQuad(), 2), int64_t{8} * j);
}

UOp WarpSums::Pair(int i, int j) const {
  const int lane = i % 2 * 2;
  return Gep(Load(totals_[i / 2 * pairs_ + j]), {lane, lane + 1});
}

void WarpSums::Scale(const UOp& factors) {
  UOps stores;
  for (const UOp& total : totals_) {
    const int64_t upper = std::ssize(stores) / pairs_ * 2;
    stores.push_back(
        Store(total, Load(total) * Gep(factors, {upper, upper, upper + 1, upper + 1})));
  }
  builder_.Emit(std::move(stores));
}

void WarpSums::AddByMulacc(const FactorView& left, const FactorView& right, int depth) {
  const int run = kGpuAccessBytes / totals_[0].dtype().base().Vec(1).bytes();
  const Lanes terms = builder_.NewLanes(run);
  builder_.Loop(IndexConst(depth / run), [&](const UOp& number) {
    const UOp first = IndexMul(number, run);
    // The run's terms of one line.
    const auto elements = [&](const FactorView& factor, const UOp& line) {
      const UOp all = Vectorizer(terms).Vector(factor.at(line, LanePosition(first, terms)));
      UOps each;
      for (int term = 0; term < run; ++term) each.push_back(Gep(all, {term}));
      return each;
    };
    std::vector<UOps> rows(2 * static_cast<size_t>(tiles_));
    for (int i = 0; i < 2 * tiles_; ++i) rows[i] = elements(left, Row(warp_, i));
    for (int j = 0; j < pairs_; ++j) {
      const UOp column = FirstColumn(warp_, j);
      const UOps even = right.along_terms ? elements(right, column) : UOps();
      const UOps odd = right.along_terms ? elements(right, IndexAdd(column, 1)) : UOps();
      UOps sums;
      for (int tile = 0; tile < tiles_; ++tile) sums.push_back(Load(totals_[tile * pairs_ + j]));
      for (int term = 0; term < run; ++term) {
        const UOp pair = right.along_terms
                             ? Vectorize({even[term], odd[term]})
                             : Vectorizer(pair_).Vector(
                                   right.at(LanePosition(column, pair_), IndexAdd(first, term)));
        for (size_t tile = 0; tile < sums.size(); ++tile) {
          const UOp& upper = rows[2 * tile][term];
          const UOp& lower = rows[2 * tile + 1][term];
          sums[tile] =
              Mulacc(Vectorize({upper, upper, lower, lower}), Gep(pair, {0, 1, 0, 1}), sums[tile]);
        }
      }
      for (int tile = 0; tile < tiles_; ++tile)
        sums[tile] = Store(totals_[tile * pairs_ + j], sums[tile]);
      builder_.Emit(std::move(sums));
    }
  });
}

void WarpSums::AddByTensorCores(const FactorView& left, const FactorView& right, int depth) {
  const bool is_tf32 = left.at(IndexConst(0), IndexConst(0)).dtype() == dtypes::kFloat32;
  for (int term = 0; term < depth; term += is_tf32 ? 8 : 16) {
    const UOp first = IndexAdd(warp_.InQuad(), term);
    const UOp second = IndexAdd(first, 4);
    UOps fragments;
    for (int tile = 0; tile < tiles_; ++tile) {
      const UOp upper = Row(warp_, 2 * tile);
      const UOp lower = Row(warp_, 2 * tile + 1);
      fragments.push_back(
          is_tf32 ? Vectorize({Element(left, upper, first), Element(left, lower, first),
                               Element(left, upper, second), Element(left, lower, second)})
                  : HalfFragment(left, 16 * tile, term, /*is_left=*/true));
    }
    is_tf32 ? AddTf32(fragments, right, first, second) : AddHalves(fragments, right, term);
  }
}

void WarpSums::AddByTensorCores(const ThreadPairs& left, const FactorView& right) {
  const bool is_tf32 = left[0][0].dtype().Vec(1) == dtypes::kFloat32;
  for (int j = 0; j < std::ssize(left[0]); j += is_tf32 ? 1 : 2) {
    UOps fragments;
    for (size_t i = 0; i < left.size(); i += 2) {
      const UOps& upper = left[i];
      const UOps& lower = left[i + 1];
      fragments.push_back(is_tf32 ? Gep(Cat({upper[j], lower[j]}), {0, 2, 1, 3})
                                  : Cat({upper[j], lower[j], upper[j + 1], lower[j + 1]}));
    }
    // A TF32 fragment has the terms t and t + 4. Both factors put 2 t and 2 t + 1 in their places.
    const UOp first = FirstColumn(warp_, j);
    is_tf32 ? AddTf32(fragments, right, first, IndexAdd(first, 1))
            : AddHalves(fragments, right, 8 * j);
  }
}

UOp WarpSums::HalfFragment(const FactorView& factor, int line, int term, bool is_left) const {
  const auto corner = [&](const UOp& quarter) {
    const UOp down = is_left ? IndexMod(quarter, 2) : IndexDiv(quarter, 2);
    const UOp deep = is_left ? IndexDiv(quarter, 2) : IndexMod(quarter, 2);
    return std::pair(IndexAdd(IndexMul(down, 8), line), IndexAdd(IndexMul(deep, 8), term));
  };
  if (factor.is_local) {
    auto [own_line, own_term] = corner(IndexDiv(warp_.Lane(), 8));
    UOp& across = factor.along_terms ? own_line : own_term;
    across = IndexAdd(across, IndexMod(warp_.Lane(), 8));
    const UOp first = factor.at(own_line, own_term);
    return warp_.LoadMatrices(BufferOf(first), AddressOf(first), !factor.along_terms);
  }
  UOps quarters;
  for (int quarter = 0; quarter < 4; ++quarter) {
    const auto [first_line, first_term] = corner(IndexConst(quarter));
    quarters.push_back(Vectorizer(pair_).Vector(
        factor.at(IndexAdd(first_line, warp_.Quad()),
                  LanePosition(IndexAdd(first_term, FirstColumn(warp_, 0)), pair_))));
  }
  return Cat(quarters);
}

void WarpSums::AddHalves(const UOps& left, const FactorView& right, int term) {
  for (int j = 0; j < pairs_; j += 2) {
    const UOp both = HalfFragment(right, 8 * j, term, /*is_left=*/false);
    UOps totals;
    for (int tile = 0; tile < tiles_; ++tile)
      totals.insert(totals.end(), {totals_[tile * pairs_ + j], totals_[tile * pairs_ + j + 1]});
    warp_.MultiplyAdd(left, {Gep(both, {0, 1, 2, 3}), Gep(both, {4, 5, 6, 7})}, totals);
  }
}

void WarpSums::AddTf32(const UOps& left, const FactorView& right, const UOp& first,
                       const UOp& second) {
  UOps fragments;
  for (int j = 0; j < pairs_; ++j) {
    const UOp line = Row(warp_, j);
    fragments.push_back(Vectorize({Element(right, line, first), Element(right, line, second)}));
  }
  warp_.MultiplyAdd(left, fragments, totals_);
}

}  // namespace uopd
