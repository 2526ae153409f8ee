#include "engine/ir/expression_checker.h"

#include <algorithm>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build_kernel.h"
#include "engine/ir/sample_point.h"
#include "engine/ir/stage_error.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr OpSet kAccesses = {Op::kLoad, Op::kStore};
constexpr int kSamples = 8;

const UOp& BufferAccessed(const UOp& access) { return IndexBuffer(AccessIndex(access)); }

// How many of its buffer's elements an access moves. A prefetch, which stores nothing, moves none.
int ElementsMoved(const UOp& access) {
  const DType type = access.is(Op::kLoad) ? access.dtype() : StoreValue(access).dtype();
  return type.is_void() ? 0 : type.lanes() / BufferAccessed(access).dtype().lanes();
}

}  // namespace

ExpressionChecker::ExpressionChecker(std::function<absl::Status(const UOp&)> rule)
    : rule_(std::move(rule)) {}

void ExpressionChecker::SetExtents(const UOp& buffer, Ints extents) {
  extents_[buffer] = std::move(extents);
}

absl::Status ExpressionChecker::Enter(const UOp& control) {
  if (control.is(Op::kRange)) {
    UOPD_RETURN_IF_ERROR(CheckNodes(control));
    if (std::ranges::count(controls_, control) > 0) {
      return Violation(control, "its loop is inside itself");
    }
    UOPD_RETURN_IF_ERROR(Check({RangeEnd(control)}));
  } else {
    if (control.dtype() != dtypes::kBool) return Violation(control, "is no range and no condition");
    UOPD_RETURN_IF_ERROR(Check({control}));
  }
  controls_.push_back(control);
  return absl::OkStatus();
}

absl::Status ExpressionChecker::Check(UOpSpan expressions) {
  for (const UOp& expression : expressions) {
    UOPD_RETURN_IF_ERROR(CheckNodes(expression));
    for (const UOp& range : scopes_.At(expression)) {
      if (std::ranges::count(controls_, range) == 0) {
        return Violation(range, "is used outside its loop");
      }
    }
  }
  return CheckBounds(expressions);
}

absl::Status ExpressionChecker::CheckNodes(const UOp& expression) {
  absl::Status status;
  VisitPostOrder(
      expression, [&](const UOp& node) { return status.ok() && checked_.insert(node).second; },
      [&](const UOp& node) {
        if (status.ok()) status = rule_(node);
      });
  return status;
}

int64_t ExpressionChecker::ExtentOf(const UOp& buffer, size_t axis) const {
  const auto found = extents_.find(buffer);
  return found == extents_.end() ? buffer.dtype().ptr_size() : found->second[axis];
}

absl::Status ExpressionChecker::CheckBounds(UOpSpan expressions) {
  UOps loops = controls_;
  UOps unproven;
  absl::Status status;
  const auto visit = [&](const UOp& node) {
    for (const UOp& range : EndedRanges(node)) {
      if (std::ranges::count(loops, range) > 0) {
        status.Update(Violation(range, "its loop is inside itself"));
      }
      loops.push_back(range);
    }
    if (!node.is(kAccesses) || ElementsMoved(node) == 0) return;
    const UOpSpan indices = IndexIndices(AccessIndex(node));
    const auto extents = extents_.find(BufferAccessed(node));
    const size_t rank = extents == extents_.end() ? 1 : extents->second.size();
    if (indices.size() != rank) {
      return status.Update(Violation(node, "has ", indices.size(), " indices, not ", rank));
    }
    for (size_t axis = 0; axis < rank; ++axis) {
      const int run = indices[axis].dtype().is_vector() ? 1 : ElementsMoved(node);
      if (indices[axis].vmin() < 0 ||
          indices[axis].vmax() > ExtentOf(BufferAccessed(node), axis) - run) {
        return unproven.push_back(node);
      }
    }
  };
  VisitPostOrder(
      Group(expressions), [](const UOp& node) { return node.reaches(kAccesses | Op::kReduce); },
      visit);
  for (int sample = 0; sample < kSamples && status.ok() && !unproven.empty(); ++sample) {
    SamplePoint point(sample);
    if (!std::ranges::all_of(loops, [&](const UOp& loop) { return point.Enter(loop); })) continue;
    for (const UOp& access : unproven) UOPD_RETURN_IF_ERROR(CheckAt(access, point));
  }
  return status;
}

absl::Status ExpressionChecker::CheckAt(const UOp& access, SamplePoint& point) const {
  const UOp& index = AccessIndex(access);
  const SamplePoint::Value gate =
      IndexHasGate(index) ? point.Evaluate(IndexGate(index)) : SamplePoint::Value{true};
  if (std::ranges::none_of(gate, &Scalar::AsBool)) return absl::OkStatus();
  for (size_t axis = 0; axis < IndexIndices(index).size(); ++axis) {
    const UOp& position = IndexIndices(index)[axis];
    const SamplePoint::Value& value = point.Evaluate(position);
    const int64_t extent = ExtentOf(IndexBuffer(index), axis);
    for (int lane = 0; lane < ElementsMoved(access) && !value.empty(); ++lane) {
      const int64_t start = SamplePoint::Lane(value, lane).AsInt();
      const int step = position.dtype().is_vector() ? 0 : lane;
      if (SamplePoint::Lane(gate, lane).AsBool() && (start < -step || start >= extent - step)) {
        return Violation(index, "is out of bounds at ", start,
                         step > 0 ? absl::StrCat(" + ", step) : "", ", of ", extent, " elements");
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace uopd
