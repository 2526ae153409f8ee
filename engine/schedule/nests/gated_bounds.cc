#include "engine/schedule/nests/gated_bounds.h"

#include <algorithm>

#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// Whether `side` of a comparison has the value that its terms have in unbounded arithmetic.
bool CannotWrap(const UOp& side) { return !Linear::IsSum(side) || Linear(side).bounds().exact; }

bool IsModerate(int64_t number) {
  return number > -(int64_t{1} << 31) && number < int64_t{1} << 31;
}

}  // namespace

bool StaysBelow(const Linear& offset, int64_t size, const UOp& gate) {
  const Linear::Bounds plain = offset.bounds();
  bool has_floor = plain.exact && plain.min >= 0;
  bool has_ceiling = plain.exact && plain.max < size;
  if (has_floor && has_ceiling) return true;
  for (const UOp& condition : Conjuncts(gate)) {
    if (!condition.is(Op::kCmplt) || condition.source(0).dtype() != dtypes::kIndex ||
        !std::ranges::all_of(condition.sources(), CannotWrap)) {
      continue;
    }
    // The condition says that slack >= 0. So if offset = rest + factor * slack, `rest` bounds the
    // offset from one side.
    const Linear slack = Linear(condition.source(1)).Add(condition.source(0), -1).Add(-1);
    if (slack.terms().empty() || !IsModerate(slack.constant()) ||
        !std::ranges::all_of(slack.terms(), IsModerate, &Linear::Term::scale)) {
      continue;
    }
    const int64_t scale = offset.ScaleOf(slack.terms()[0].atom);
    if (!IsModerate(scale)) continue;
    const int64_t factor = scale / slack.terms()[0].scale;
    const Linear::Bounds rest = Linear(offset).Add(slack, -factor).bounds();
    has_floor |= rest.exact && factor > 0 && rest.min >= 0;
    has_ceiling |= rest.exact && factor < 0 && rest.max < size;
  }
  return has_floor && has_ceiling;
}

}  // namespace uopd
