#include "engine/loops/builder/accumulator.h"

#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/nest.h"

namespace uopd {

Accumulator::Accumulator(NestBuilder& builder, UOp reduction, int lanes)
    : builder_(builder),
      reduction_(std::move(reduction)),
      register_(builder.NewRegister(reduction_.dtype().Vec(lanes))) {
  builder_.Emit({Store(register_, Identity(lanes))});
}

UOp Accumulator::Identity(int lanes) const {
  return Const(reduction_.dtype().Vec(lanes),
               ConstValue(ReduceIdentity(ReduceOp(reduction_), reduction_.dtype())));
}

void Accumulator::Add(const UOp& term) {
  const Op op = ReduceOp(reduction_);
  const bool fuses = op == Op::kAdd && term.is(Op::kMul) && term.dtype().is_float();
  builder_.Emit({Store(register_, fuses ? Mulacc(term.source(0), term.source(1), Lanewise())
                                        : Alu(op, {Lanewise(), term}))});
}

UOp Accumulator::Lanewise() const { return Load(register_); }

UOp Accumulator::Folded() const {
  return register_.dtype().lanes() > 1 ? Reduce(ReduceOp(reduction_), Lanewise(), {}) : Lanewise();
}

void Accumulator::Finish(const Nest& nest, const LoopBindings& point, const Lanes& lanes,
                         const UOp& result) {
  const UOp reduction = ReductionOf(nest);
  const UOp placeholder = Placeholder(reduction.dtype(), lanes.lane);
  Vectorizer vectorizer(lanes);
  vectorizer.Set(placeholder, result);
  builder_.EmitStores(point.With(reduction, placeholder)(nest.stores), std::move(vectorizer));
}

}  // namespace uopd
