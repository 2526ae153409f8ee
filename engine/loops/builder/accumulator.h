#ifndef UOPD_ENGINE_LOOPS_BUILDER_ACCUMULATOR_H_
#define UOPD_ENGINE_LOOPS_BUILDER_ACCUMULATOR_H_

#include "engine/kernel/nest.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// A vector register that holds the running result of a Reduce or a Scan, separately in each lane.
class Accumulator {
 public:
  // Emits the statement that sets the register to the reduction's identity.
  Accumulator(NestBuilder& builder, UOp reduction, int lanes);

  UOp Identity(int lanes) const;
  // `term` is lowered, and has the register's lanes.
  void Add(const UOp& term);

  UOp Lanewise() const;
  // The reduction of all the lanes, as a scalar.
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
