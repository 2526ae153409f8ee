#include "engine/backends/gpu/attention/tile_span.h"

#include <cstdint>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"
#include "engine/symbolic/simplify.h"

namespace uopd {

UOp TileSpan::Has(const UOp& offset) const {
  return ConstInt(IndexMod(end, length)) == 0 ? BoolConst(true)
                                              : IndexLess(IndexAdd(first, offset), end);
}

UOp WithLoadsGated(const UOp& expression, const UOp& gate) {
  if (gate.vmin() == 1) return expression;
  return ReplaceLoads(expression, [&](const UOp& load) {
    return BufferOf(load).is(Op::kParam) ? WithGate(load, gate) : load;
  });
}

UOp BlockInLaunchOrder(const StreamedChain& chain, const UOp& number) {
  const auto columns = [&](int64_t block) {
    const UOp end = LoopBindings().With(chain.block, IndexConst(block))(RangeEnd(chain.column));
    return ReplaceLoads(end, [](const UOp& flag) { return ConstLike(flag, 0); }).vmax();
  };
  const int64_t last = MaxExtent(chain.block) - 1;
  return columns(last) > columns(0) ? IndexSub(IndexConst(last), number) : number;
}

}  // namespace uopd
