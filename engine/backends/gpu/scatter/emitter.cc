#include "engine/backends/gpu/scatter/emitter.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/backends/gpu/threads/points.h"
#include "engine/backends/gpu/threads/sizing.h"
#include "engine/backends/gpu/threads/warp.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/linear.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

struct ScatterPlan {
  int threads = 0;
  int lanes = 1;
  int owners = 1;
  UOp target_number;  // Of a term. Modulo `owners`, it names the term's owner.
  bool uses_warps = false;
};

// The part of the stored address that varies with the serial ranges, without its common factor. Two
// terms of one point meet only if these are equal.
UOp TargetNumber(const Nest& nest) {
  DependsOn is_serial(SerialRanges(nest));
  const Linear address(AddressOf(nest.stores[0]));
  int64_t unit = 0;
  for (const auto& [atom, scale] : address.terms()) {
    if (is_serial(atom)) unit = std::gcd(unit, scale);
  }
  Linear number;
  for (const auto& [atom, scale] : address.terms()) {
    if (is_serial(atom)) number.Add(atom, scale / unit);
  }
  return number.Build();
}

ScatterPlan PlanScatter(const AnalyzedKernel& kernel, const GpuTarget& target, Steps& steps) {
  const Nest& nest = kernel.nests[0];
  const UOps points = ParallelRanges(nest);
  ScatterPlan plan = {.threads = ChooseThreads(kernel, target, steps),
                      .target_number = TargetNumber(nest)};
  if (!DependsOn(LastAxis(points).ranges())(plan.target_number)) {
    plan.lanes = WidestLanes(Concatenated(LoadsOf(nest), nest.stores), LastAxis(points), 1);
  }
  const bool suits_warps = target.has_tensor_cores && !DependsOn(points)(plan.target_number);
  const double threads =
      std::max(Iterations(points) / plan.lanes, suits_warps ? 1.0 * kWarpThreads : 1);
  const double targets =
      static_cast<double>(BufferOf(nest.stores[0]).dtype().ptr_size()) / Iterations(points);
  plan.owners = PowerOfTwoWithin(
      std::min({kEnoughThreads / threads, Iterations(SerialRanges(nest)) / 2, targets}), 1,
      1 << 12);
  plan.uses_warps = suits_warps && plan.owners > 1;
  return plan;
}

class ScatterLowering {
 public:
  ScatterLowering(const Nest& nest, const ScatterPlan& plan, const GpuTarget& target)
      : nest_(nest),
        plan_(plan),
        serial_(SerialRanges(nest)),
        points_(ParallelRanges(nest), plan.lanes),
        terms_(serial_, 1),
        per_owner_(RoundUp(points_.count(), plan.uses_warps ? kWarpThreads : 1)),
        block_(builder_.Tasks({CeilDiv(per_owner_ * plan.owners, plan.threads)})[0]),
        thread_(builder_.Threads(plan.threads)),
        number_(IndexAdd(IndexMul(block_, plan.threads), thread_)),
        warp_(builder_, thread_, target.emulates_warps) {}

  LoopNest Run() && {
    const GpuPlace point = points_.Locate(builder_, IndexMod(number_, per_owner_), {});
    const UOp owner = IndexDiv(number_, per_owner_);
    plan_.uses_warps ? ScatterByWarp(point, owner) : ScatterByThread(point, owner);
    return std::move(builder_).Finish();
  }

 private:
  UOp Owns(const UOp& owner, const LoopBindings& term) const {
    return Eq(Vectorizer().Vector(IndexMod(term(plan_.target_number), plan_.owners)), owner);
  }

  void ScatterByThread(const GpuPlace& point, const UOp& owner) {
    builder_.If(Conjoin(point.exists, IndexLess(owner, IndexConst(plan_.owners))), [&] {
      builder_.Loops(serial_, point.bindings, [&](const LoopBindings& term) {
        builder_.If(plan_.owners > 1 ? Owns(owner, term) : BoolConst(true),
                    [&] { builder_.EmitStores(term(nest_.stores), Vectorizer(point.lanes)); });
      });
    });
  }

  // A warp has one owner, and its lanes look at as many terms at once.
  void ScatterByWarp(const GpuPlace& point, const UOp& owner) {
    builder_.Loop(terms_.WarpChunks(), [&](const UOp& chunk) {
      const GpuPlace seen = terms_.LocateInChunk(builder_, chunk, warp_.Lane(), {});
      const UOp owned = builder_.NewRegister(dtypes::kBool);
      builder_.Emit({Store(owned, BoolConst(false))});
      builder_.If(seen.exists, [&] { builder_.Emit({Store(owned, Owns(owner, seen.bindings))}); });
      const UOp ballot = warp_.Ballot(Load(owned));
      builder_.If(point.exists & Ne(ballot, 0), [&] {
        builder_.Loop(IndexConst(kWarpThreads), [&](const UOp& lane) {
          builder_.If(Ne(Shr(ballot, Cast(lane, ballot.dtype())) & 1, 0), [&] {
            builder_.EmitStores(
                terms_.LocateInChunk(builder_, chunk, lane, point.bindings).bindings(nest_.stores),
                Vectorizer(point.lanes));
          });
        });
      });
    });
  }

  const Nest& nest_;
  const ScatterPlan& plan_;
  const UOps serial_;
  const GpuPoints points_;
  const GpuPoints terms_;
  const int64_t per_owner_;  // Threads.
  NestBuilder builder_;
  const UOp block_;
  const UOp thread_;
  const UOp number_;  // Of the thread, among all blocks' threads.
  Warp warp_;
};

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& steps) {
  const auto& target = options.target.As<GpuTarget>();
  return ScatterLowering(kernel.nests[0], PlanScatter(kernel, target, steps), target).Run();
}

constexpr Step kSteps[] = {{steps::kThreads}};

}  // namespace

constinit const Emitter kGpuScatterEmitter = {"owners", AcceptsAll<family::Scatter>, kSteps, Lower};

}  // namespace uopd
