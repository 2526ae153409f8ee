#ifndef UOPD_ENGINE_IR_SAMPLE_POINT_H_
#define UOPD_ENGINE_IR_SAMPLE_POINT_H_

#include <cstdint>
#include <random>

#include "absl/container/inlined_vector.h"
#include "absl/container/node_hash_map.h"
#include "engine/ir/uop.h"

namespace uopd {

// One iteration of some loops in one possible run of a kernel, at which kernel-level expressions
// can be evaluated. In that run every element of every argument holds the same number. What a
// kernel keeps in its own memory, or gets from an intrinsic, is unknown.
class SamplePoint {
 public:
  // One value for each lane, or one for all lanes. Empty if it is unknown.
  using Value = absl::InlinedVector<Scalar, 1>;

  // Sample 0 has every variable and range at its greatest value, and sample 1 every range at 0.
  // Later samples mix those extremes with values between, in the same way each time.
  explicit SamplePoint(int sample);

  // Enters a loop, given its Range, or an If, given its condition. Returns false unless the body is
  // known to run.
  bool Enter(const UOp& control);

  // The reference stays valid. `expression` must outlive this point.
  const Value& Evaluate(const UOp& expression);

  static const Scalar& Lane(const Value& value, int lane) {
    return value[value.size() == 1 ? 0 : lane];
  }

 private:
  int64_t Pick(int64_t least, int64_t greatest);
  const Value& ValueOf(const UOp& node) const { return values_.at(node.id()); }
  Value Compute(const UOp& node);
  Value ComputeLoad(const UOp& load) const;
  Scalar ComputeLane(const UOp& node, int lane) const;

  const int sample_;
  std::minstd_rand random_;
  const int64_t contents_;  // Of every element in memory.
  absl::node_hash_map<const void*, Value> values_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_SAMPLE_POINT_H_
