#include "engine/ir/canonical.h"

#include <set>

#include "engine/ir/build.h"
#include "engine/ir/digest.h"
#include "engine/ir/print.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

using dtypes::kFloat32;

UOp Canonical(UOpSpan effects) { return Canonicalize(Sink(effects)).value().graph; }

TEST(Canonicalize, BuffersFollowTheParametersInOrderOfUse) {
  const UOp a = BufferWithId(70, kFloat32, 4, "cpu:3"), b = BufferWithId(50, kFloat32, 4);
  const UOp out = Param(1, kFloat32, 4);
  const UOp inner = Call(Param(0, kFloat32, 4) + Param(2, kFloat32, 4), {a, a, b});
  const CanonicalGraph result = Canonicalize(Sink({Assign(out, inner)})).value();
  const UOp p2 = Param(2, kFloat32, 4, 0, /*device=*/1), p3 = Param(3, kFloat32, 4);
  EXPECT_EQ(result.graph, Sink({Assign(out, Call(inner.source(0), {p2, p2, p3}))}));
  ASSERT_EQ(result.buffers.size(), 2U);
  EXPECT_EQ(result.buffers[0].id, 70);
  EXPECT_EQ(result.buffers[1].slot, 3);
}

TEST(Canonicalize, NamesAndBoundValuesAreReportedBesideTheGraph) {
  const auto graph = [](const char* name, int64_t value) {
    const UOp fixed = UOp::Make(Op::kDefineVar, dtypes::kIndex, {}, VarArg{"fixed", 1, 0, 5});
    const UOp n = DefineVar(name, 1, 100);
    return Canonicalize(Sink({Iota(Bind(n, value) + n + fixed)})).value();
  };
  EXPECT_EQ(graph("length", 7).graph, graph("n", 99).graph);
  const std::vector<CanonicalGraph::Variable> variables = graph("length", 7).variables;
  ASSERT_EQ(variables.size(), 3U);
  EXPECT_EQ(variables[1].value, std::nullopt);
  EXPECT_EQ(variables[2].name, "length");
  EXPECT_EQ(variables[2].max, 100);
  EXPECT_EQ(variables[2].value, 7);
}

TEST(Canonicalize, IdsTagsAndOrdinalsDoNotMatter) {
  const auto graph = [](int32_t id, const char* device) {
    const UOp i = Range(4, id);
    const UOp copy = Copy(Param(0, kFloat32, 4, id).WithTag(Ints{id}), DeviceNode(device));
    return Canonical({copy, End(Store(Index(Alloc(id, dtypes::kIndex, 4), {i}), i), {i})});
  };
  EXPECT_EQ(graph(5, "CPU:1"), graph(9, "cpu:7"));
  EXPECT_NE(graph(5, "cpu"), graph(5, "cpu:7"));  // The parameter is on device 0.
  EXPECT_EQ(Canonicalize(graph(5, "cpu")).value().graph, graph(5, "cpu"));
}

TEST(Canonicalize, NodesThatOnlyATagTellsApartStayApart) {
  const UOp graph = Canonical({Alloc(0, kFloat32, 4), Alloc(0, kFloat32, 4).WithTag("other"),
                               Range(4, 0), Range(4, 0).WithTag("other")});
  EXPECT_NE(graph.source(0), graph.source(1));
  EXPECT_NE(graph.source(2), graph.source(3));
}

TEST(Canonicalize, UsesThatDisagreeAreRefused) {
  const UOp n = DefineVar("n", 1, 9);
  for (const UOps& uses : {UOps{n, DefineVar("n", 1, 8)}, UOps{Bind(n, 2), Bind(n, 3)},
                           UOps{BufferWithId(1, kFloat32, 4), BufferWithId(1, kFloat32, 5)}}) {
    EXPECT_TRUE(absl::IsInvalidArgument(Canonicalize(Sink(uses)).status())) << Sink(uses);
  }
}

TEST(Digest, DiffersWithEveryFieldAndWithTheContext) {
  const UOp a = Param(0, kFloat32, 4), b = Param(1, kFloat32, 4);
  const UOps graphs = {a - b,
                       b - a,
                       Alu(Op::kSub, {a, a}),
                       a + b,
                       a - b.WithTag(Ints{}),
                       a - Param(1, kFloat32, 4, 1),
                       a - 0.0,
                       a - -0.0,
                       Group({Group({a}), b}),
                       Group({Group({a, b})})};
  std::set<Key> keys;
  for (const UOp& graph : graphs) keys.insert({Digest(graph, ""), Digest(graph, "x")});
  EXPECT_EQ(keys.size(), 2 * graphs.size());
}

TEST(Digest, IsPinned) {
  EXPECT_EQ(Digest(Param(0, kFloat32, 4) * 2, "context").Hex(),
            "e034dfc55eeb5096db8e9489102e1a15598fb21c2d23b9278afa1f0eea0ae0e1");
}

}  // namespace
}  // namespace uopd
