#include "server/compile/history.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

namespace uopd {
namespace {

using v1::Miss;
using v1::Node;

// Writes a request's nodes in the order of the calls, as a framework does.
class Script {
 public:
  uint32_t Input(int64_t size = 8) {
    Node& node = *graph_.add_nodes();
    node.set_op(Node::PARAM);
    node.set_dtype(v1::FLOAT32);
    node.mutable_param()->set_slot(slots_++);
    node.mutable_param()->set_size(size);
    return graph_.nodes_size() - 1;
  }

  uint32_t Apply(Node::Op op, const std::vector<uint32_t>& sources) {
    Node& node = *graph_.add_nodes();
    node.set_op(op);
    node.mutable_src()->Add(sources.begin(), sources.end());
    return graph_.nodes_size() - 1;
  }

  Node& last() { return *graph_.mutable_nodes()->rbegin(); }

  v1::Graph Store(const std::vector<uint32_t>& results, int64_t size = 8) {
    std::vector<uint32_t> effects;
    effects.reserve(results.size());
    for (const uint32_t x : results) effects.push_back(Apply(Node::ASSIGN, {Input(size), x}));
    Apply(Node::SINK, effects);
    return graph_;
  }

 private:
  v1::Graph graph_;
  int32_t slots_ = 0;
};

// Node i + 1 applies ops[i] to node i.
v1::Graph Chain(const std::vector<Node::Op>& ops, int64_t size = 8) {
  Script script;
  uint32_t x = script.Input(size);
  for (const Node::Op op : ops) x = script.Apply(op, {x});
  return script.Store({x}, size);
}

class HistoryTest : public testing::Test {
 protected:
  Miss Ask(const v1::Graph& graph) {
    v1::CompileRequest message;
    *message.mutable_graph() = graph;
    const std::string bytes = message.SerializeAsString();
    const GraphRequest request = GraphRequest::Parse(bytes, {}).value();
    const Miss miss = history_.ExplainMiss(request, "");
    history_.Remember(request, bytes);
    return miss;
  }

  void ExpectEdit(const v1::Graph& before, const v1::Graph& now, uint32_t node,
                  const std::string& detail) {
    const std::string key = Ask(before).key();
    const Miss miss = Ask(now);
    EXPECT_EQ(miss.cause(), Miss::NEW_GRAPH);
    EXPECT_EQ(miss.nearest_key(), key);
    EXPECT_EQ(miss.node(), node);
    EXPECT_EQ(miss.detail(), detail);
  }

 private:
  History history_{""};  // Without a ledger.
};

constexpr Node::Op kAbs = Node::ABS, kCos = Node::COS, kErf = Node::ERF, kExp = Node::EXP,
                   kLog = Node::LOG, kNeg = Node::NEG, kSin = Node::SIN, kTan = Node::TAN;

TEST_F(HistoryTest, NamesTheFirstOfTwoSwappedOps) {
  ExpectEdit(Chain({kNeg, kExp, kErf, kAbs, kLog, kErf}),
             Chain({kNeg, kExp, kSin, kAbs, kLog, kSin}), 3,
             "the first operation that differs is Sin and was Erf");
}

TEST_F(HistoryTest, NamesASwappedOpThatComesFirst) {
  ExpectEdit(Chain({kErf, kExp, kAbs}), Chain({kSin, kExp, kAbs}), 1,
             "the first operation that differs is Sin and was Erf");
}

TEST_F(HistoryTest, NamesASwappedOpThoughEveryShapeChangedToo) {
  ExpectEdit(Chain({kNeg, kExp, kAbs, kLog, kErf}), Chain({kNeg, kExp, kAbs, kLog, kSin}, 16), 5,
             "the first operation that differs is Sin and was Erf");
}

TEST_F(HistoryTest, NamesTheFirstInsertedOp) {
  ExpectEdit(Chain({kNeg, kExp, kAbs}), Chain({kNeg, kExp, kSin, kCos, kAbs}), 3,
             "2 operations, starting with Sin, are new");
}

TEST_F(HistoryTest, NamesTheOpAfterARemovedOne) {
  ExpectEdit(Chain({kNeg, kExp, kSin, kAbs}), Chain({kNeg, kExp, kAbs}), 3,
             "an operation Sin is gone");
}

TEST_F(HistoryTest, NamesTheLastOpIfThoseAfterItAreGone) {
  ExpectEdit(Chain({kNeg, kExp, kSin}), Chain({kNeg, kExp}), 2, "an operation Sin is gone");
}

TEST_F(HistoryTest, TellsAnInsertedLayerFromTheNextByItsShape) {
  const auto slices = [](const std::vector<int64_t>& widths) {
    Script script;
    uint32_t x = script.Apply(kNeg, {script.Input(64)});
    for (const int64_t width : widths) {
      x = script.Apply(Node::SHRINK, {x});
      script.last().add_offsets(0);
      script.last().add_dims(width);
      x = script.Apply(kExp, {x});
    }
    return script.Store({x}, widths.back());
  };
  ExpectEdit(slices({32, 16, 8}), slices({32, 24, 16, 8}), 4,
             "2 operations, starting with Shrink, are new");
}

TEST_F(HistoryTest, FollowsTheRequestsOrderAndNotThatOfItsResults) {
  const auto branches = [](Node::Op op) {
    Script script;
    const uint32_t x = script.Apply(kExp, {script.Apply(kNeg, {script.Input()})});
    const uint32_t first = script.Apply(op, {x});
    const uint32_t second = script.Apply(op, {script.Apply(kAbs, {x})});
    return script.Store({second, first});
  };
  ExpectEdit(branches(kErf), branches(kSin), 3,
             "the first operation that differs is Sin and was Erf");
}

TEST_F(HistoryTest, NamesAnOpWithOtherOperands) {
  const auto residual = [](uint32_t skipped_from) {
    Script script;
    const uint32_t x = script.Apply(kExp, {script.Apply(kNeg, {script.Input()})});
    return script.Store({script.Apply(Node::ADD, {x, skipped_from})});
  };
  ExpectEdit(residual(0), residual(1), 3,
             "the first operation that differs is Add, with other operands");
}

TEST_F(HistoryTest, AnotherReductionIsAnotherOperation) {
  const auto reduced = [](Node::Op op) {
    Script script;
    const uint32_t x = script.Apply(Node::REDUCE_AXIS, {script.Apply(kNeg, {script.Input()})});
    script.last().mutable_reduce()->set_op(op);
    script.last().mutable_reduce()->add_axes(0);
    return script.Store({x}, 1);
  };
  ExpectEdit(reduced(Node::ADD), reduced(Node::MAX), 2,
             "the first operation that differs is ReduceAxis(Max) and was ReduceAxis(Add)");
}

TEST_F(HistoryTest, SaysSoIfOnlyTheStoredResultsDiffer) {
  const auto storing = [](const std::vector<uint32_t>& results) {
    Script script;
    script.Apply(kExp, {script.Apply(kNeg, {script.Input()})});
    return script.Store(results);
  };
  ExpectEdit(storing({2}), storing({2, 1}), 2, "the same operations have other results stored");
}

TEST_F(HistoryTest, ComparesWithTheMostSimilarRequestAndNotTheLatest) {
  const std::string key = Ask(Chain({kNeg, kExp, kErf, kAbs, kLog, kCos})).key();
  Ask(Chain({kNeg, kExp, kTan, kTan}));
  const Miss miss = Ask(Chain({kNeg, kExp, kErf, kAbs, kSin, kCos}));
  EXPECT_EQ(miss.nearest_key(), key);
  EXPECT_EQ(miss.node(), 5);
}

TEST_F(HistoryTest, AnUnrelatedGraphIsComparedWithNone) {
  Ask(Chain({kNeg, kExp, kErf, kAbs}));
  const Miss miss = Ask(Chain({kSin, kCos, kTan, kNeg}));
  EXPECT_EQ(miss.detail(), "no recent request had similar operations");
  EXPECT_EQ(miss.nearest_key(), "");
}

TEST_F(HistoryTest, TheSameOpsInReverseAreNoEdit) {
  Ask(Chain({kNeg, kExp, kErf, kAbs}));
  EXPECT_EQ(Ask(Chain({kAbs, kErf, kExp, kNeg})).nearest_key(), "");
}

// It has 2 ^ 20,000 paths, and too many operations for a table of all pairs.
TEST_F(HistoryTest, FindsAnEditDeepInALargeGraph) {
  constexpr uint32_t kDepth = 20'000;
  const auto doubling = [](Node::Op middle) {
    Script script;
    uint32_t x = script.Input();
    for (uint32_t i = 1; i <= kDepth; ++i) {
      x = script.Apply(i == kDepth / 2 ? middle : Node::ADD, {x, x});
    }
    return script.Store({x});
  };
  ExpectEdit(doubling(Node::MUL), doubling(Node::MAX), kDepth / 2,
             "the first operation that differs is Max and was Mul");
}

}  // namespace
}  // namespace uopd
