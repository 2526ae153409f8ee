#include "engine/lower/gpu_serial.h"

#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/lower/accumulator.h"
#include "engine/lower/gpu_points.h"
#include "engine/lower/warp.h"
#include "engine/schedule/nest.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

class SerialLowering {
 public:
  SerialLowering(const Nest& nest, const GpuNestPlan& plan, int threads, const Target& target)
      : nest_(nest),
        plan_(plan),
        points_(plan.points, plan.point_lanes),
        terms_(plan.serial, 1),
        per_owner_(RoundUp(points_.count() * plan.group, plan.uses_warps ? kWarpThreads : 1)),
        block_(builder_.Tasks({CeilDiv(per_owner_ * plan.owners, threads)})[0]),
        thread_(builder_.Threads(threads)),
        number_(IndexAdd(IndexMul(block_, threads), thread_)),
        warp_(builder_, thread_, target.emulates_warps) {}

  LoopNest Run() && {
    if (const UOp scan = ReductionOf(nest_)) {
      const GpuPlace point = points_.Locate(builder_, IndexDiv(number_, plan_.group), {});
      plan_.group > 1 ? ScanByWarp(scan, point) : ScanByThread(scan, point);
    } else {
      const GpuPlace point = points_.Locate(builder_, IndexMod(number_, per_owner_), {});
      const UOp owner = IndexDiv(number_, per_owner_);
      plan_.uses_warps ? ScatterByWarp(point, owner) : ScatterByThread(point, owner);
    }
    return std::move(builder_).Finish();
  }

 private:
  UOp Chunks() const { return IndexConst(CeilDiv(terms_.count(), kWarpThreads)); }

  GpuPlace Term(const UOp& chunk, const UOp& lane, const Bindings& point) {
    return terms_.Locate(builder_, IndexAdd(IndexMul(chunk, kWarpThreads), lane), point);
  }

  void ScanByThread(const UOp& scan, const GpuPlace& point) {
    builder_.If(point.exists, [&] {
      Accumulator total(builder_, scan, plan_.point_lanes);
      builder_.Loops(plan_.serial, point.bindings, [&](const Bindings& step) {
        total.Add(Vectorizer(point.lanes).Vector(step(ReduceValue(scan))));
        total.Finish(nest_, step, point.lanes, total.Lanewise());
      });
    });
  }

  // Each lane takes a term, and then the sums of 1, 2, 4, 8 and 16 lanes before it.
  void ScanByWarp(const UOp& scan, const GpuPlace& point) {
    const Op op = ReduceOp(scan);
    const UOp lane = warp_.Lane();
    Accumulator earlier(builder_, scan, 1);
    builder_.Loop(Chunks(), [&](const UOp& chunk) {
      const GpuPlace term = Term(chunk, lane, point.bindings);
      const UOp exists = Conjoin(point.exists, term.exists);
      Accumulator own(builder_, scan, 1);
      builder_.If(exists, [&] { own.Add(Vectorizer().Vector(term.bindings(ReduceValue(scan)))); });
      UOp sum = own.Lanewise();
      for (int distance = 1; distance < kWarpThreads; distance *= 2) {
        const UOp before = warp_.Shuffle(sum, IndexMax(IndexAdd(lane, -distance), IndexConst(0)));
        sum = Where(IndexLess(lane, IndexConst(distance)), sum, Alu(op, {before, sum}));
      }
      builder_.If(exists, [&] {
        earlier.Finish(nest_, term.bindings, {}, Alu(op, {earlier.Lanewise(), sum}));
      });
      earlier.Add(warp_.Shuffle(sum, IndexConst(kWarpThreads - 1)));
    });
  }

  UOp Owns(const UOp& owner, const Bindings& term) const {
    return Eq(Vectorizer().Vector(IndexMod(term(plan_.target_number), plan_.owners)), owner);
  }

  void ScatterByThread(const GpuPlace& point, const UOp& owner) {
    builder_.If(Conjoin(point.exists, IndexLess(owner, IndexConst(plan_.owners))), [&] {
      builder_.Loops(plan_.serial, point.bindings, [&](const Bindings& term) {
        builder_.If(plan_.owners > 1 ? Owns(owner, term) : BoolConst(true),
                    [&] { builder_.EmitStores(term(nest_.stores), Vectorizer(point.lanes)); });
      });
    });
  }

  // A warp has one owner, and its lanes look at as many terms at once.
  void ScatterByWarp(const GpuPlace& point, const UOp& owner) {
    builder_.Loop(Chunks(), [&](const UOp& chunk) {
      const GpuPlace seen = Term(chunk, warp_.Lane(), {});
      const UOp owned = builder_.NewRegister(dtypes::kBool);
      builder_.Emit({Store(owned, BoolConst(false))});
      builder_.If(seen.exists, [&] { builder_.Emit({Store(owned, Owns(owner, seen.bindings))}); });
      const UOp ballot = warp_.Ballot(Load(owned));
      builder_.If(point.exists & Ne(ballot, 0), [&] {
        builder_.Loop(IndexConst(kWarpThreads), [&](const UOp& lane) {
          builder_.If(Ne(Shr(ballot, Cast(lane, ballot.dtype())) & 1, 0), [&] {
            builder_.EmitStores(Term(chunk, lane, point.bindings).bindings(nest_.stores),
                                Vectorizer(point.lanes));
          });
        });
      });
    });
  }

  const Nest& nest_;
  const GpuNestPlan& plan_;
  const GpuPoints points_;
  const GpuPoints terms_;
  const int64_t per_owner_;  // Threads.
  NestBuilder builder_;
  const UOp block_;
  const UOp thread_;
  const UOp number_;
  Warp warp_;
};

}  // namespace

LoopNest LowerGpuSerial(const Nest& nest, const GpuNestPlan& plan, int threads,
                        const Target& target) {
  return SerialLowering(nest, plan, threads, target).Run();
}

}  // namespace uopd
