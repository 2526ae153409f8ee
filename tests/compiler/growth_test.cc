#include <cstdint>
#include <functional>
#include <utility>

#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "gtest/gtest.h"
#include "tests/reference/idioms.h"

// Work is counted in requests for nodes, which every pass makes as it rewrites.

namespace uopd::reference {
namespace {

using dtypes::kFloat32;

int64_t WorkToPlan(UOp graph) {
  const int64_t before = UOp::InternCount();
  EXPECT_EQ(PlanProgram(std::move(graph), {HostTarget()}).status(), absl::OkStatus());
  return UOp::InternCount() - before;
}

// Four times the steps would take sixteen times the work if that were quadratic.
void ExpectLinear(const std::function<UOp(int steps)>& build) {
  constexpr int kSteps = 100;
  WorkToPlan(build(1));  // Builds the rule tables.
  EXPECT_LE(WorkToPlan(build(4 * kSteps)), 5 * WorkToPlan(build(kSteps)));
}

UOp Matrix(int32_t slot) { return Reshape(Param(slot, kFloat32, 256), {16, 16}); }

UOp Length() { return UOp::Make(Op::kDefineVar, dtypes::kIndex, {}, VarArg{"", 0, 1, 7}); }

// No number of these merge into fewer views.
UOp Shuffled(const UOp& x) { return Permute(Reshape(x, {5, 7}), {1, 0}); }

TEST(PlanningWork, IsLinearInTheLayersOfATrainingStep) {
  ExpectLinear([](int layers) {
    UOps activations = {Matrix(0)};
    for (int i = 1; i <= layers; ++i)
      activations.push_back(Max(Matmul(activations.back(), Matrix(i)), 0));
    UOp gradient = activations.back();
    UOps updates;
    for (int i = layers; i >= 1; --i) {
      const UOp change = Matmul(Transpose(activations[i - 1], 0, 1), gradient);
      updates.push_back(Assign(Matrix(i), Matrix(i) - change));
      gradient = Matmul(gradient, Transpose(Matrix(i), 0, 1));
    }
    return Sink(updates);
  });
}

TEST(PlanningWork, IsLinearInTheUsersOfOneTensor) {
  ExpectLinear([](int users) {
    const UOp shared = Alu(Op::kExp2, {Matrix(0)});
    UOps outputs;
    for (int i = 1; i <= users; ++i) outputs.push_back(Assign(Matrix(i), Matrix(i) * shared));
    return Sink(outputs);
  });
}

TEST(PlanningWork, IsLinearInTheUsersOfAChainOfScalars) {
  ExpectLinear([](int users) {
    UOp scalar = Cast(Length(), kFloat32);
    UOps outputs;
    for (int i = 0; i < users; ++i) {
      scalar = scalar * scalar + i;
      outputs.push_back(Assign(Matrix(i), scalar));
    }
    return Sink(outputs);
  });
}

TEST(PlanningWork, IsLinearInAChainOfAssignmentsThroughTheLastView) {
  ExpectLinear([](int steps) {
    UOp view = Param(0, kFloat32, 35);
    for (int i = 0; i < steps; ++i) view = Assign(Shuffled(view), Shuffled(view) + 1);
    return Sink({view});
  });
}

TEST(PlanningWork, IsLinearInAssignmentsAlongOneChainOfViews) {
  ExpectLinear([](int steps) {
    UOp view = Param(0, kFloat32, 35);
    UOps assignments;
    for (int i = 0; i < steps; ++i) {
      view = Shuffled(view);
      const UOp row = Shrink(view, {0, 0}, {1, 5});
      assignments.push_back(
          Assign(row, After(row, assignments.empty() ? UOps() : UOps{assignments.back()}) + 1));
    }
    return Sink(assignments);
  });
}

TEST(PlanningWork, IsLinearInAChainOfAssignmentsWithASymbolicShape) {
  ExpectLinear([](int steps) {
    const UOp n = Length();
    UOp view = Shrink(Param(0, kFloat32, 35), {0}, {n * 5});
    for (int i = 0; i < steps; ++i) {
      view = Permute(Reshape(view, {5, n}), {1, 0});
      view = Assign(view, view + 1);
    }
    return Sink({view});
  });
}

TEST(PlanningWork, IsLinearInTheTermsOfASumOfIndices) {
  ExpectLinear([](int steps) {
    const UOp n = UOp::Make(Op::kDefineVar, dtypes::kIndex, {}, VarArg{"", 0, 0, 1 << 20});
    UOp sum = n;
    for (int i = 0; i < 4 * steps; ++i) sum = sum + Div(n, i + 2);
    return Sink({Assign(Param(0, dtypes::kIndex, 8), Iota(8) + sum)});
  });
}

}  // namespace
}  // namespace uopd::reference
