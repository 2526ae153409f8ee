#include <bit>
#include <iostream>
#include <set>
#include <thread>

#include "engine/compiler.h"
#include "engine/ir/canonical.h"
#include "engine/ir/digest.h"
#include "engine/program/serialize.h"
#include "gtest/gtest.h"
#include "proto/graph_codec.h"
#include "tests/reference/idioms.h"
#include "tests/reference/random_graph.h"

namespace uopd::reference {
namespace {

using dtypes::kFloat32;

CompileOptions Options(const char* target = "x86-64-v3") { return {ParseTarget(target).value()}; }

Key KeyOf(const UOp& graph, const CompileOptions& options = Options()) {
  return ProgramKey(Canonicalize(graph).value().graph, options);
}

// Of the key and of the program's bytes.
std::string Fingerprint(const UOp& graph) {
  const std::string program = SerializeProgram(Compile(graph, Options()).value());
  return KeyOf(graph).Hex() + Digest(Noop(), program).Hex();
}

std::string FingerprintOfMany() {
  std::string all;
  for (uint64_t seed = 0; seed < 40; ++seed) all += Fingerprint(RandomExample(seed).graph);
  return Digest(Noop(), all).Hex();
}

UOp Layer(const char* name, int64_t length, const char* device, const Scalar& scale = 2.0) {
  const auto matrix = [&] { return Reshape(NewBuffer(kFloat32, 1024, device), {32, 32}); };
  const UOp rows = Bind(DefineVar(name, 1, 32), length);
  const UOp product = Matmul(ShrinkAxis(matrix(), 0, 0, rows), matrix());
  return Sink({Assign(ShrinkAxis(matrix(), 0, 0, rows), Max(product * scale, 0))});
}

TEST(Keys, AndProgramsAreTheSameInAnotherProcess) {
  // This style starts the test's binary afresh, with other addresses and hash seeds.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT((std::cerr << FingerprintOfMany(), _exit(0)), testing::ExitedWithCode(0),
              FingerprintOfMany());
}

TEST(Keys, AndProgramsAreTheSameWhileOtherThreadsCompile) {
  const std::string alone = FingerprintOfMany();
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] { EXPECT_EQ(FingerprintOfMany(), alone); });
  }
}

TEST(Keys, AndProgramsIgnoreNamesIdsValuesAndOrdinals) {
  EXPECT_EQ(Fingerprint(Layer("rows", 5, "cpu")), Fingerprint(Layer("batch", 31, "cpu:4")));
}

TEST(Keys, AndProgramsIgnoreTheOrderOfTheNodeTable) {
  const v1::Graph graph = EncodeGraph(Layer("rows", 5, "cpu"));
  // Another valid order: the leaves first, backwards.
  std::vector<int> order;
  for (int i = graph.nodes_size(); i-- > 0;) {
    if (graph.nodes(i).src().empty()) order.push_back(i);
  }
  for (int i = 0; i < graph.nodes_size(); ++i) {
    if (!graph.nodes(i).src().empty()) order.push_back(i);
  }
  v1::Graph reordered;
  for (int i : order) {
    v1::Node& node = *reordered.add_nodes() = graph.nodes(i);
    for (uint32_t& source : *node.mutable_src()) {
      source = std::ranges::find(order, source) - order.begin();
    }
  }
  ASSERT_NE(reordered.SerializeAsString(), graph.SerializeAsString());
  EXPECT_EQ(Fingerprint(DecodeGraph(reordered).value()), Fingerprint(DecodeGraph(graph).value()));
}

class DistinctKeys : public testing::Test {
 protected:
  void ExpectNew(const UOp& graph, const CompileOptions& options) {
    EXPECT_TRUE(keys_.insert(KeyOf(graph, options)).second);
    const ProgramPlan plan = PlanProgram(Canonicalize(graph).value().graph, options).value();
    EXPECT_TRUE(keys_.insert(plan.jobs.back().key).second);
  }

  std::set<Key> keys_;
};

TEST_F(DistinctKeys, ForEachTargetAndOption) {
  const UOp graph = Layer("rows", 5, "cpu");
  for (const char* target :
       {"x86-64", "x86-64-v3", "x86-64-v4", "aarch64", "opencl", "sm_80", "sm_90"}) {
    // Adding an option stops this from compiling until it is covered here.
    const auto [parsed, stable_sigmoid, allow_custom_code, tf32, verify] = Options(target);
    ExpectNew(graph, {parsed, stable_sigmoid, allow_custom_code});
    ExpectNew(graph, {parsed, !stable_sigmoid, allow_custom_code});
    ExpectNew(graph, {parsed, stable_sigmoid, !allow_custom_code});
    ExpectNew(graph, {parsed, stable_sigmoid, allow_custom_code, !tf32});
    EXPECT_EQ(ProgramKey(graph, {parsed, stable_sigmoid, allow_custom_code, tf32, !verify}),
              ProgramKey(graph, Options(target)));
  }
}

TEST_F(DistinctKeys, ForEachBitOfAConstant) {
  ExpectNew(Layer("rows", 5, "cpu", 3.0), Options());
  for (int bit = 0; bit < 32; ++bit) {
    const auto scale = std::bit_cast<float>(std::bit_cast<uint32_t>(3.0F) ^ 1U << bit);
    ExpectNew(Layer("rows", 5, "cpu", scale), Options());
  }
}

TEST(Keys, DifferWithOverlapAndWithBounds) {
  const auto copy = [](int32_t group, int64_t max) {
    const UOp n = DefineVar("n", 1, max);
    return KeyOf(Sink({Assign(Shrink(Param(0, kFloat32, 9, group), {0}, {n}),
                              Shrink(Param(1, kFloat32, 9, group), {0}, {n}))}));
  };
  EXPECT_NE(copy(0, 9), copy(1, 9));
  EXPECT_NE(copy(0, 9), copy(0, 8));
  EXPECT_EQ(copy(1, 9), copy(7, 9));
}

}  // namespace
}  // namespace uopd::reference
