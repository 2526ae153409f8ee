#ifndef UOPD_ENGINE_LOOPS_BUILDER_ACCUMULATOR_H_
#define UOPD_ENGINE_LOOPS_BUILDER_ACCUMULATOR_H_

#include "engine/kernel/nest.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// A register that holds a Reduce or a Scan so far, in each of its lanes.
class Accumulator {
 public:
  // Emits its reset.
  Accumulator(NestBuilder& builder, UOp reduction, int lanes);

  UOp Identity(int lanes) const;
  // `term` is lowered, and has the register's lanes.
  void Add(const UOp& term);

  UOp Lanewise() const;
  // The lanes, combined.
  UOp Folded() const;

  // Emits the nest's stores at `point`, with `result` for its reduction.
  void Finish(const Nest& nest, const LoopBindings& point, const Lanes& lanes, const UOp& result);

 private:
  NestBuilder& builder_;
  UOp reduction_;
  UOp register_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_BUILDER_ACCUMULATOR_H_
