#include "engine/backends/cuda/hopper/contraction_plan.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/backends/cuda/hopper/device_library.h"
#include "engine/backends/gpu/contraction/plan.h"
#include "engine/backends/gpu/threads/sizing.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

constexpr int kMostSide = 256;
constexpr int kMostWarpgroupSums = 64 * 256;  // That is 128 registers of each thread.
constexpr double kMultiprocessors = 132;      // Of an H100 SXM or an H200.

UOp WithoutWidening(const UOp& factor) {
  return factor.is(Op::kCast) && factor.dtype() == dtypes::kFloat32 ? factor.source(0) : factor;
}

// The most inner ranges of `axis` that are evenly spaced in all `factors`, and at least one. Adds
// the rest to `outer`.
Axis InnerPart(const Axis& axis, UOpSpan factors, UOps& outer) {
  UOps inner = axis.ranges();
  const auto is_even = [&](const UOp& factor) { return IsEvenlySpaced(factor, Axis(inner)); };
  while (inner.size() > 1 && !std::ranges::all_of(factors, is_even)) {
    outer.push_back(inner.front());
    inner.erase(inner.begin());
  }
  return Axis(std::move(inner));
}

std::optional<TiledContraction::Factor> AsFactor(const UOp& load, const Axis& side, const Axis& k) {
  if (auto operand = TiledOperand::Of(load, side, k)) return {{*std::move(operand), true}};
  if (auto operand = TiledOperand::Of(load, k, side)) return {{*std::move(operand), false}};
  return std::nullopt;
}

double TileCount(const TiledContraction& contraction, int rows, int columns) {
  return Iterations(contraction.batch) *
         static_cast<double>(CeilDiv(contraction.m.max_size(), rows)) *
         static_cast<double>(CeilDiv(contraction.n.max_size(), columns));
}

// Small tiles leave fewer multiprocessors idle in the last wave, but copy more for each product.
std::pair<int, int> PreferredTile(const TiledContraction& contraction) {
  constexpr std::pair<int, int> kTiles[] = {{128, 256}, {256, 128}, {128, 128},
                                            {64, 128},  {128, 64},  {64, 64}};
  constexpr double kProductsPerCopy = 48;  // An estimate of what a copied element costs.
  return std::ranges::min(kTiles, {}, [&](const std::pair<int, int>& tile) {
    const auto [rows, columns] = tile;
    return std::ceil(TileCount(contraction, rows, columns) / kMultiprocessors) *
           (rows * columns + kProductsPerCopy * (rows + columns));
  });
}

}  // namespace

std::optional<TiledContraction> TiledContraction::Of(const AnalyzedKernel& kernel) {
  if (!kernel.Is<family::Contraction>()) return std::nullopt;
  const auto& found = kernel.As<family::Contraction>();
  const UOp a = WithoutWidening(found.a);
  const UOp b = WithoutWidening(found.b);
  if (ReductionOf(kernel.nests[0]).dtype() != dtypes::kFloat32 || a.dtype() != b.dtype() ||
      !a.is(Op::kLoad) || !b.is(Op::kLoad) || found.k.empty()) {
    return std::nullopt;
  }
  UOps batch = found.batch;
  UOps outer_terms;
  const Axis m = InnerPart(found.m, {a}, batch);
  const Axis n = InnerPart(found.n, {b}, batch);
  const Axis k = InnerPart(found.k, {a, b}, outer_terms);
  const std::optional<Factor> tiled_a = AsFactor(a, m, k);
  const std::optional<Factor> tiled_b = AsFactor(b, n, k);
  if (!tiled_a || !tiled_b) return std::nullopt;
  TiledContraction tiled = {a.dtype(), *tiled_a, *tiled_b, batch, outer_terms, m, n, k};
  // The device counts tiles, and a tile's steps, in 32 bits.
  const double steps = Iterations(outer_terms) * Iterations(k.ranges());
  if (std::max(TileCount(tiled, kWgmmaRows, kBoxWidth), steps) > 0x1p30) return std::nullopt;
  return tiled;
}

HopperTilePlan PlanHopperTiles(const Nest& nest, TiledContraction contraction,
                               const GpuTarget& target, Steps& steps) {
  const auto [rows, columns] = PreferredTile(contraction);
  HopperTilePlan plan = {std::move(contraction)};
  plan.rows = steps.ChoosePowerOfTwo(steps::kBlockRows, rows, kWgmmaRows, kMostSide);
  plan.columns = steps.ChoosePowerOfTwo(steps::kBlockColumns, columns, kBoxWidth, kMostSide);
  plan.alternate = plan.rows == kWgmmaRows ||
                   steps.Switch(steps::kAlternate,
                                plan.rows * plan.columns <= kMostWarpgroupSums &&
                                    TileCount(plan, plan.rows, plan.columns) > kMultiprocessors);
  while (plan.warpgroup_rows() * plan.columns > kMostWarpgroupSums) {
    (plan.rows >= plan.columns ? plan.rows : plan.columns) /= 2;
  }

  const int64_t most_stages = std::min<int64_t>(
      kMostRingStages,
      (target.local_bytes - kPipelineOverheadBytes - kStagingBytes) / plan.stage_bytes());
  // A stage is released only once the next one's products have started.
  plan.stages = std::max<int>(2, steps.Choose(steps::kStages, most_stages, most_stages));

  const UOp reduce = ReductionOf(nest);
  const UOp sum = Placeholder(reduce.dtype());
  const UOps stores = LoopBindings().With(reduce, sum)(nest.stores);
  UOps accesses = Concatenated(NodesOf(stores, Op::kLoad), stores);
  std::erase(accesses, sum);
  plan.output_lanes = WidestLanes(accesses, plan.n, /*least_bytes=*/1);
  return plan;
}

}  // namespace uopd
