#include "engine/backends/cpu/loops/interior.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// `sum` < `limit`, where `sum` has no constant.
struct Bound {
  Linear sum;
  int64_t limit = 0;
};

// The bound under which `check` passes in every lane; none unless most vectors meet it.
std::optional<Bound> BoundOf(const UOp& check, const Lanes& lanes) {
  if (!check.is(Op::kCmplt) || check.source(0).dtype() != dtypes::kIndex ||
      check.reaches({Op::kLoad}) || !check.source(1).is(Op::kConst)) {
    return std::nullopt;
  }
  Linear sum(check.source(0));
  if (!sum.bounds().exact) return std::nullopt;
  const int64_t step = sum.ScaleOf(lanes.lane);
  const int64_t worst = sum.constant() + std::max<int64_t>(step, 0) * (lanes.count() - 1);
  sum.Add(lanes.lane, -step).Add(-sum.constant());
  const Linear::Bounds range = sum.bounds();
  if (!range.exact || DependsOn(lanes.lane)(sum.Build())) return std::nullopt;
  const int64_t limit = check.source(1).vmin() - worst;
  if (range.max - limit >= (range.max - range.min) / 5) return std::nullopt;
  return Bound{sum, limit};
}

}  // namespace

void SplitOffInterior(NestBuilder& builder, const UOps& expressions, const Lanes& lanes,
                      absl::FunctionRef<void(const UOps&)> emit) {
  if (!lanes.lane || lanes.gate) return emit(expressions);
  UOps checks;
  std::vector<Bound> bounds;
  DependsOn varies(lanes.lane);
  int masks = 0;
  for (const UOp& load : NodesOf(expressions, Op::kLoad)) {
    bool keeps_mask = false;
    const UOp gate = IndexGate(AccessIndex(load));
    for (const UOp& check : Conjuncts(gate)) {
      const std::optional<Bound> bound = BoundOf(check, lanes);
      keeps_mask |= !bound && varies(check);
      if (!bound) continue;
      checks.push_back(check);
      const auto same = std::ranges::find(bounds, bound->sum, &Bound::sum);
      if (same == bounds.end()) {
        bounds.push_back(*bound);
      } else {
        same->limit = std::min(same->limit, bound->limit);
      }
    }
    masks += varies(gate) && !keeps_mask ? 1 : 0;
  }
  constexpr int kFewestMasks = 3;
  if (masks < kFewestMasks) return emit(expressions);
  UOp inside;
  for (const Bound& bound : bounds) {
    inside = Conjoin(inside, IndexLess(bound.sum.Build(), IndexConst(bound.limit)));
  }
  builder.If(inside,
             [&] { emit(Simplifier(checks, UOps(checks.size(), BoolConst(true)))(expressions)); });
  builder.If(Not(inside), [&] { emit(expressions); });
}

}  // namespace uopd
