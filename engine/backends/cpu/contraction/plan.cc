#include "engine/backends/cpu/contraction/plan.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <tuple>
#include <utility>

#include "engine/backends/cpu/contraction/register_tile.h"
#include "engine/backends/cpu/loops/plan.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/nest.h"
#include "engine/loops/builder/lane_access.h"
#include "engine/program/task_parts.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

using Packing = TilePlan::Packing;

constexpr int64_t kMostTaps = 64;
constexpr int kSquareTerms =
    32;  // Pairs are packed, and AMX multiplies, this many terms at a time.

// The answer depends on nothing but the factors' type and the depth. Two kernels that compute the
// same sums therefore agree on it, and round alike.
PairProducts ChoosePairProducts(const TilePlan& plan, DType type, const CpuTarget& target) {
  const auto is_widened = [](const UOp& factor) {
    return factor.is(Op::kCast) && factor.source(0).dtype() == dtypes::kBFloat16;
  };
  const bool suits = type == dtypes::kFloat32 && is_widened(plan.a) && is_widened(plan.b) &&
                     plan.k.max_size() >= kSquareTerms / 2;
  return suits ? target.pairs : PairProducts::kNone;
}

// The size of a packed element, if sums are of `type`.
int64_t PackedBytes(const TilePlan& plan, DType type) {
  return plan.pairs == PairProducts::kNone ? type.bytes() : 2;
}

// Cycles to pack one vector of B and one element of A.
struct PackingCosts {
  double b = 0;
  double a = 0;
  double table = 0;  // Per term and task.
};

// Whether A is in memory with the terms of a row near each other, at a fixed stride within each
// step of `depth`.
bool CanBroadcastInPlace(const TilePlan& plan, DType type, const UOp& depth) {
  if (!plan.a.is(Op::kLoad) || plan.a.dtype() != type || IndexGate(AccessIndex(plan.a)))
    return false;
  const UOp term = Range(depth, 1 << 30);
  const int64_t length = std::max<int64_t>(depth.vmax(), 1);
  const UOp step = Range(CeilDiv(std::max(plan.k.max_size(), length), length), (1 << 30) + 1);
  Linear address(plan.k.At(IndexAdd(IndexMul(step, length), term))(AddressOf(plan.a)));
  const int64_t stride = address.ScaleOf(term);
  constexpr int64_t kLongestStrideBytes = 64;
  return std::abs(stride) * type.bytes() <= kLongestStrideBytes &&
         !DependsOn(term)(address.Add(term, -stride).Build());
}

void ChooseGateTable(TilePlan& plan, PackingCosts& costs) {
  const UOp gate = plan.b.is(Op::kLoad) ? IndexGate(AccessIndex(plan.b)) : UOp();
  // The table guards only B's own load, and not one in its gate or its address.
  if (!DependsOn(plan.k.ranges())(gate) || AccessIndex(plan.b).reaches(Op::kLoad)) return;
  UOps taps = plan.n.ranges();
  std::erase_if(taps, [&](const UOp& range) { return !DependsOn(range)(gate); });
  if (3 * MaxExtent(taps) > plan.n.max_size() || MaxExtent(taps) > kMostTaps) return;
  constexpr double kGate = 16;
  costs.table = Iterations(taps) * kGate / plan.lanes;
  plan.gate_table = std::move(taps);
}

// To load a vector's worth of `factor` along `axis`, in pieces of `lanes`.
double CopyCycles(const TilePlan& plan, const UOp& factor, const Axis& axis, int lanes) {
  const double fill = std::min(1.0, Iterations(axis.ranges()) / plan.lanes);
  const double piece = 1 + AccessCycles(NodesOf({factor}, Op::kLoad), axis, lanes, plan.lanes);
  return piece * plan.lanes / lanes / fill;
}

// Half vectors may be loaded from one row of an image, where whole ones would be gathered.
int PreferredPackLanes(const TilePlan& plan, const Axis& axis) {
  const int half = plan.lanes / 2;
  const bool is_better =
      half >= 4 && axis.ranges().size() > 1 &&
      CopyCycles(plan, plan.b, axis, half) < 0.9 * CopyCycles(plan, plan.b, axis, plan.lanes);
  return is_better ? half : plan.lanes;
}

PackingCosts ChoosePackings(TilePlan& plan, DType type, Steps& steps) {
  const auto cycles = [&](const UOp& factor, const Axis& axis) {
    return CopyCycles(plan, factor, axis, plan.lanes);
  };
  constexpr double kTranspose = 4;
  const int lanes_across = PreferredPackLanes(plan, plan.n);
  const int lanes_along = PreferredPackLanes(plan, plan.k);
  const double across = CopyCycles(plan, plan.b, plan.n, lanes_across);
  const double along = CopyCycles(plan, plan.b, plan.k, lanes_along) + kTranspose;
  plan.b_packing = along < across ? Packing::kAlongDepth : Packing::kAcrossDepth;
  const bool packs_pairs = plan.pairs != PairProducts::kNone;
  plan.pack_lanes =
      steps.ChoosePowerOfTwo(steps::kPackLanes, along < across ? lanes_along : lanes_across,
                             packs_pairs ? 2 : 1, plan.lanes);
  const int64_t taps = MaxExtent(UOpSpan(plan.k.ranges()).subspan(1));
  if (!packs_pairs && plan.b_packing == Packing::kAcrossDepth && taps <= kMostTaps)
    plan.taps = taps;

  // The cycles to fetch a byte of either factor from the outer caches or from memory.
  constexpr double kFetchPerByte = 0.1;
  PackingCosts costs = {.b = std::min(along, across) + kFetchPerByte * type.bytes() * plan.lanes,
                        .a = 0.25 * kFetchPerByte * type.bytes()};
  if (!packs_pairs && plan.b_packing == Packing::kAlongDepth) ChooseGateTable(plan, costs);
  if (!CanBroadcastInPlace(plan, type, plan.k.size())) {
    const double rows = cycles(plan.a, plan.k);
    const double columns = 1.5 * cycles(plan.a, plan.m);
    plan.a_packing = rows <= columns ? Packing::kAlongDepth : Packing::kAcrossDepth;
    costs.a = std::min(rows, columns) / plan.lanes + kFetchPerByte * type.bytes();
    // Each term's few lines lie far from the last one's, where no hardware prefetches them.
    constexpr double kScatteredFetch = 1.5;
    if (plan.a_packing == Packing::kAcrossDepth) costs.a += kScatteredFetch;
  }
  return costs;
}

// The cycles that the plan's tile takes for one term. AMX takes 16 cycles for each of four squares.
double TermCycles(const TilePlan& plan, const CpuTarget& target) {
  if (plan.pairs == PairProducts::kMatrices) return 4.0 * 16 / kSquareTerms;
  return TileCycles(target, {plan.tile_rows, plan.tile_vectors}) /
         (plan.pairs == PairProducts::kVectors ? 2 : 1);
}

void ChooseTile(TilePlan& plan, const CpuTarget& target, Steps& steps, int spare_registers) {
  if (plan.pairs == PairProducts::kMatrices) {
    plan.tile_rows = 2 * plan.lanes;
    plan.tile_vectors = 2;
    return;
  }
  const RegisterTile best = BestRegisterTile(
      target, plan.m.max_size(), CeilDiv(plan.n.max_size(), plan.lanes), spare_registers);
  plan.tile_rows = static_cast<int>(steps.Choose(steps::kTileRows, best.rows, 16));
  plan.tile_vectors = static_cast<int>(steps.Choose(steps::kTileVectors, best.vectors, 8));
}

// The thread count is not known until the program runs, so this favours few without starving many.
double ParallelCycles(double tasks, double task_cycles) {
  double cycles = 0;
  for (const auto [threads, weight] :
       {std::pair{2.0, 1.0}, {4.0, 0.15}, {8.0, 0.03}, {32.0, 0.003}}) {
    // Threads differ in speed, so a part of a task is lost at the end even if the counts divide.
    cycles += weight * threads * (std::ceil(tasks / threads) + 0.05) * task_cycles;
  }
  return cycles;
}

// The distinct sizes that split `count` evenly, down from `most`.
Ints EvenSizes(int64_t count, int64_t most) {
  Ints sizes;
  for (int64_t size = std::clamp<int64_t>(most, 1, count); size >= 1; size = sizes.back() - 1) {
    sizes.push_back(CeilDiv(count, CeilDiv(count, size)));
  }
  return sizes;
}

// The terms in a depth step, at most `deepest`. Steps that keep within an image, or take whole
// ones, need fewer divisions to find their terms.
int64_t PreferredDepth(const TilePlan& plan, int64_t deepest) {
  const int64_t depth = plan.k.max_size();
  const int64_t image = MaxExtent(UOpSpan(plan.k.ranges()).subspan(1));
  if (depth > deepest && plan.taps == 1 && 2 * image > deepest && image % plan.lanes == 0) {
    for (int64_t part = std::min(deepest, image) / plan.lanes * plan.lanes; 5 * part > deepest;
         part -= plan.lanes) {
      if (image % part == 0) return part;
    }
  }
  return CeilDiv(depth, CeilDiv(depth, deepest));
}

// The cycles to pack all of a task's B.
double PackingCycles(const TilePlan& plan, const PackingCosts& costs) {
  return static_cast<double>(plan.k.max_size()) *
         (static_cast<double>(plan.block_tiles) * plan.tile_vectors * costs.b + costs.table);
}

double TaskCycles(const TilePlan& plan, const CpuTarget& target, const PackingCosts& costs) {
  const auto s = static_cast<double>(plan.block_strips);
  const auto t = static_cast<double>(plan.block_tiles);
  const int64_t depth = plan.k.max_size();
  constexpr double kStrip = 40;  // Starting on new rows of A and of the output.
  // Leaving a tile's loop, and adding to the sums of the steps before.
  const double step = 12 + 1.5 * plan.tile_rows * plan.tile_vectors;
  return PackingCycles(plan, costs) +
         static_cast<double>(depth) * s *
             (t * TermCycles(plan, target) + plan.tile_rows * costs.a) +
         s * plan.tile_rows * (kStrip + 2 * t * plan.tile_vectors) +
         s * t * step * static_cast<double>(CeilDiv(depth, plan.block_depth) - 1);
}

// Gives the plan the best block for its depth, and returns the cycles of the whole contraction.
double FitBlock(TilePlan& plan, const CpuTarget& target, DType type, const PackingCosts& costs) {
  const int64_t strips = CeilDiv(plan.m.max_size(), plan.tile_rows);
  const int64_t tiles = CeilDiv(plan.n.max_size(), plan.tile_columns());
  const int64_t half_cache = target.l2_bytes / 2 / type.bytes();
  const int64_t tile_bytes = plan.block_depth * plan.tile_columns() * PackedBytes(plan, type);
  const int64_t most_tiles = std::min<int64_t>(target.l2_bytes / 2 / tile_bytes, 64);
  std::tuple<double, int64_t, int64_t> best = {std::numeric_limits<double>::infinity(), 1, 1};
  for (const int64_t block_tiles : EvenSizes(tiles, most_tiles)) {
    plan.block_tiles = block_tiles;
    // Partial sums wait in scratch memory between steps.
    const int64_t most_strips =
        2 * half_cache / (block_tiles * plan.tile_columns() * plan.tile_rows);
    for (const int64_t block_strips :
         EvenSizes(strips, plan.k.max_size() > plan.block_depth ? most_strips : 512)) {
      plan.block_strips = block_strips;
      const double cycles =
          plan.tasks == TilePlan::Tasks::kOne
              ? plan.block_count() * TaskCycles(plan, target, costs)
              : ParallelCycles(plan.block_count(), TaskCycles(plan, target, costs));
      if (cycles < std::get<0>(best)) best = {cycles, block_strips, block_tiles};
    }
  }
  plan.block_strips = std::get<1>(best);
  plan.block_tiles = std::get<2>(best);
  return std::get<0>(best);
}

// Whether another kernel may compute the same sums, as attention's scores. Both then add all the
// terms in one step, so that they round alike whatever their tiles are.
bool MayBeRecomputed(const TilePlan& plan, const CpuTarget& target, DType type) {
  const int64_t depth = plan.k.max_size();
  if (depth > family::kDeepestRecomputedSum) return false;
  const double outputs =
      Iterations(plan.batch) * Iterations(plan.m.ranges()) * Iterations(plan.n.ranges());
  return plan.tasks == TilePlan::Tasks::kOne ||
         (outputs * type.bytes() >= static_cast<double>(target.l3_bytes) &&
          std::min(plan.m.max_size(), plan.n.max_size()) >=
              family::LeastRecomputedSide(depth, !plan.batch.empty()));
}

void ChooseBlocks(TilePlan& plan, const CpuTarget& target, Steps& steps, DType type,
                  const PackingCosts& costs) {
  const int64_t unit = plan.pairs != PairProducts::kNone ? kSquareTerms
                       : plan.taps > 1                   ? plan.taps
                                                         : plan.lanes;
  const auto fit = [&](int64_t depth) {
    plan.block_depth = RoundUp(depth, unit);
    return FitBlock(plan, target, type, costs);
  };
  // A strip of A takes a third of the first-level cache, leaving the rest to B's stream.
  // AMX reads B past that cache, so its strip may take 32 of the 48 KiB that its CPUs have.
  constexpr int64_t kMatrixDepth = 512;
  const int64_t deepest =
      plan.pairs == PairProducts::kMatrices
          ? kMatrixDepth
          : target.l1_bytes / 3 / (int64_t{std::max(plan.tile_rows, 5)} * type.bytes());
  int64_t depth = PreferredDepth(plan, deepest);
  // A sum that is only a little too deep is better whole: no partial sums then wait in memory.
  const int64_t whole = plan.k.max_size();
  const bool nearly_fits =
      whole <= target.l1_bytes * 3 / 8 / (int64_t{plan.tile_rows} * type.bytes());
  if (whole > deepest && nearly_fits && fit(whole) < fit(depth)) depth = whole;
  // Shallower steps allow a wider block, which packs A less often.
  const int64_t shallow = PreferredDepth(plan, deepest / 2);
  if (plan.a_packing != Packing::kNone && fit(shallow) < fit(depth)) depth = shallow;
  fit(MayBeRecomputed(plan, target, type)
          ? std::max<int64_t>(plan.k.max_size(), 1)
          : steps.Choose(steps::kBlockDepth, depth, std::min<int64_t>(plan.k.max_size(), 4096)));

  const int64_t rows = steps.Choose(steps::kBlockRows, plan.block_strips * plan.tile_rows, 4096);
  const int64_t columns =
      steps.Choose(steps::kBlockColumns, plan.block_tiles * plan.tile_columns(), 2048);
  plan.block_strips =
      CeilDiv(std::min(rows, std::max<int64_t>(plan.m.max_size(), 1)), plan.tile_rows);
  plan.block_tiles =
      CeilDiv(std::min(columns, std::max<int64_t>(plan.n.max_size(), 1)), plan.tile_columns());
  plan.task_cycles = TaskCycles(plan, target, costs);
}

// A part may be as small as one strip. Each packs B again, which the runtime weighs when it cuts.
void ChooseParts(TilePlan& plan) {
  constexpr double kPlentyOfTasks = 256;
  constexpr double kFewestCycles = 20'000;
  const double tasks = plan.block_count();
  const double wanted =
      std::min(kPlentyOfTasks / std::max(tasks, 1.0), plan.task_cycles / kFewestCycles);
  plan.most_parts =
      std::clamp<int64_t>(std::min(SaturatingCount(wanted), plan.block_strips), 1, kMostTaskParts);
}

// Whether to run the epilogue straight from the tile's registers. That saves a store and a load,
// which matter after a short sum, but repeats the epilogue's code for each register.
bool PrefersDirect(const Nest& nest, const TilePlan& plan) {
  constexpr int64_t kLongestSum = 64;
  constexpr double kFewestOutputs = 1 << 17;
  const UOp& value = StoreValue(nest.stores[0]);
  return plan.k.max_size() <= kLongestSum && Iterations(nest.ranges) >= kFewestOutputs &&
         nest.stores.size() == 1 && std::ranges::all_of(value.sources(), [&](const UOp& source) {
           return value == ReductionOf(nest) || source == ReductionOf(nest) ||
                  source.is(Op::kConst);
         });
}

// Whether to pack A in transposed squares. They need no masks and a third of the accesses, but take
// a few milliseconds longer to compile.
bool PrefersTransposing(const TilePlan& plan) {
  constexpr double kFewestProducts = 1 << 29;
  return Iterations(plan.batch) * Iterations(plan.m.ranges()) * Iterations(plan.n.ranges()) *
             Iterations(plan.k.ranges()) >=
         kFewestProducts;
}

// Whether to prefetch B. If few rows share it, much of a task is spent waiting for it.
bool PrefersPrefetch(const TilePlan& plan) {
  constexpr double kLeastPackingShare = 0.08;
  return plan.packing_cycles >= kLeastPackingShare * plan.task_cycles;
}

}  // namespace

double TilePlan::block_count() const {
  return Iterations(batch) * static_cast<double>(CeilDiv(m.max_size(), block_strips * tile_rows)) *
         static_cast<double>(CeilDiv(n.max_size(), block_tiles * tile_columns()));
}

int64_t TilePlan::panel_strips() const {
  // Enough strips to use whole cache lines of A, or to fill the squares that pairs are packed in.
  constexpr int64_t kPanelRows = 48;
  const bool needs_several = a_packing == Packing::kAcrossDepth ||
                             a_packing == Packing::kTransposed || pairs == PairProducts::kVectors;
  return needs_several ? std::min(block_strips, CeilDiv(kPanelRows, tile_rows)) : 1;
}

std::vector<Hints> ReshapeTile(const Hint& now, const Hints& chosen) {
  const int64_t registers = now.amount * AmountOf(chosen, steps::kTileRows);
  std::vector<Hints> changes;
  for (const int64_t vectors : {now.amount + 1, std::max<int64_t>(now.amount - 1, 1)}) {
    changes.push_back({{now.step, vectors}, {std::string(steps::kTileRows), registers / vectors}});
  }
  return changes;
}

TilePlan PlanTiles(const Nest& nest, const family::Contraction& contraction, TilePlan::Tasks tasks,
                   const CpuTarget& target, Steps& steps) {
  const DType type = ReductionOf(nest).dtype();
  TilePlan plan = {contraction, tasks};
  plan.lanes = target.vector_bytes / type.bytes();
  plan.pairs = ChoosePairProducts(plan, type, target);
  const PackingCosts costs = ChoosePackings(plan, type, steps);
  // One register holds an element of A. An unfused product needs another, and a rounded one more.
  const bool fused = target.native.fma && type.is_float();
  ChooseTile(plan, target, steps, plan.a.dtype() != type ? 6 : fused ? 1 : 2);
  ChooseBlocks(plan, target, steps, type, costs);
  plan.packing_cycles = PackingCycles(plan, costs);
  if (tasks == TilePlan::Tasks::kEachBlock) ChooseParts(plan);

  // A may need no packing after all, if each depth step keeps within one image of a batch.
  if (plan.a_packing == Packing::kAlongDepth &&
      CanBroadcastInPlace(plan, type, IndexConst(plan.block_depth))) {
    plan.a_packing = Packing::kNone;
  }
  if (plan.a_packing == Packing::kAcrossDepth && plan.pairs == PairProducts::kNone &&
      (tasks == TilePlan::Tasks::kOne ||
       steps.Switch(steps::kTransposeA, PrefersTransposing(plan)))) {
    plan.a_packing = Packing::kTransposed;
  }
  plan.direct = plan.pairs == PairProducts::kNone && plan.n.IsMultipleOf(plan.lanes) &&
                steps.Switch(steps::kDirect, PrefersDirect(nest, plan));
  plan.prefetches_b = steps.Switch(steps::kPrefetch, PrefersPrefetch(plan));
  plan.epilogue_lanes = plan.lanes * UnrollFactor(nest.stores, Iterations(nest.ranges));
  if (plan.block_tiles * plan.tile_columns() % plan.epilogue_lanes != 0 ||
      MaxExtent(plan.n.ranges().back()) % plan.epilogue_lanes != 0)
    plan.epilogue_lanes = plan.lanes;
  return plan;
}

}  // namespace uopd
