#ifndef UOPD_ENGINE_IR_EXPRESSION_CHECKER_H_
#define UOPD_ENGINE_IR_EXPRESSION_CHECKER_H_

#include <functional>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "engine/ir/range_scope.h"
#include "engine/ir/traverse.h"
#include "engine/ir/uop.h"

namespace uopd {

class SamplePoint;

// Checks kernel-level expressions inside loops and Ifs, for the verifiers of every stage that has
// them. Errors are those of stage_error.h.
//
// - Each node passes the stage's own rule.
// - Each Range is that of an enclosing loop or Reduce, and no loop is inside itself.
// - No access is out of bounds where its gate holds. An access whose integer bounds do not prove
//   that is evaluated at a few points, chiefly the loops' first and last iterations. An error
//   therefore always describes a run that can happen, but some faults go unnoticed.
class ExpressionChecker {
 public:
  // `rule` sees each distinct node once, after its sources.
  explicit ExpressionChecker(std::function<absl::Status(const UOp&)> rule);

  // Says that `buffer` is accessed with one index for each of `extents`, not with a flat one.
  void SetExtents(const UOp& buffer, Ints extents);

  // Enters a loop, given its Range, or an If, given its condition.
  absl::Status Enter(const UOp& control);
  void Leave() { controls_.pop_back(); }

  absl::Status Check(UOpSpan expressions);

 private:
  absl::Status CheckNodes(const UOp& expression);
  absl::Status CheckBounds(UOpSpan expressions);
  // Returns an error if `access` leaves its buffer at `point`.
  absl::Status CheckAt(const UOp& access, SamplePoint& point) const;
  int64_t ExtentOf(const UOp& buffer, size_t axis) const;

  std::function<absl::Status(const UOp&)> rule_;
  UOps controls_;
  UOpSet checked_;
  RangeScopes scopes_;
  absl::flat_hash_map<UOp, Ints> extents_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_EXPRESSION_CHECKER_H_
