#include "proto/graph_codec.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include <limits>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "engine/ir/build.h"

namespace uopd {
namespace {

using dtypes::kFloat32;
using testing::HasSubstr;

absl::StatusOr<UOp> Decode(const std::string& text, const GraphLimits& limits = {}) {
  v1::Graph graph;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &graph)) << text;
  return DecodeGraph(graph, limits);
}

std::string Error(const std::string& text, const GraphLimits& limits = {}) {
  return Decode(text, limits).status().ToString();
}

constexpr char kFour[] = "nodes { op: PARAM dtype: FLOAT32 param { slot: 0 size: 4 } }";

TEST(GraphCodec, WireNumbersAreTheEnginesNumbers) {
  const auto plain = [](absl::string_view name) {
    return absl::AsciiStrToLower(absl::StrReplaceAll(name, {{"_", ""}}));
  };
  ASSERT_EQ(v1::Node::Op_MAX, static_cast<int>(kLastOp));
  for (const Op op : ops::kAll.ToList()) {
    EXPECT_EQ(plain(v1::Node::Op_Name(static_cast<int>(op))), plain(OpName(op)));
  }
  for (int i = 0; i <= v1::ScalarType_MAX; ++i) {
    EXPECT_EQ(plain(v1::ScalarType_Name(i)), plain(ScalarTypeName(static_cast<ScalarType>(i))));
  }
  for (int i = 0; i <= v1::Range::AxisType_MAX; ++i) {
    EXPECT_EQ(plain(v1::Range::AxisType_Name(i)), plain(AxisTypeName(static_cast<AxisType>(i))));
  }
}

TEST(GraphCodec, BroadcastingBecomesReshapeAndExpand) {
  const absl::StatusOr<UOp> graph = Decode(R"(
      nodes { op: PARAM dtype: FLOAT32 param { slot: 0 size: 6 } }
      nodes { op: PARAM dtype: FLOAT32 param { slot: 1 size: 2 } }
      nodes { op: PARAM dtype: FLOAT32 param { slot: 2 size: 3 } }
      nodes { op: RESHAPE src: 0 dims: [2, 3] }
      nodes { op: RESHAPE src: 1 dims: [2, 1] }
      nodes { op: CONST float_value: 0.1 }
      nodes { op: MULACC src: [4, 2, 5] }
      nodes { op: ASSIGN src: [3, 6] }
      nodes { op: SINK src: 7 })");
  ASSERT_TRUE(graph.ok()) << graph.status();
  const UOp column = Expand(Reshape(Param(1, kFloat32, 2), {2, 1}), {2, 3});
  const UOp row = Expand(Reshape(Param(2, kFloat32, 3), {1, 3}), {2, 3});
  EXPECT_EQ(*graph, Sink({Assign(Reshape(Param(0, kFloat32, 6), {2, 3}),
                                 Mulacc(column, row, Const(kFloat32, 0.1)))}));
}

TEST(GraphCodec, ErrorsNameTheNodeAndTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"nodes { op: NEG src: 1 }", "source 1 is not an earlier node"},
      {"nodes { src: 0 }", "an op is missing"},
      {"nodes { op: 259 src: 0 }", "no op has number 259"},
      {"nodes { op: CAST dtype: 273 src: 0 }", "no type has number 273"},
      {"nodes { op: CAST src: 0 }", "needs a dtype"},
      {"nodes { op: CAST dtype: INT8 lanes: 65537 src: 0 }", "lanes"},
      {"nodes { op: ADD src: 0 }", "takes 2 sources"},
      {"nodes { op: RESHAPE src: 0 dims: 5 }", "Reshape"},
      {"nodes { op: PERMUTE src: 0 ints: 1 }", "Permute"},
      {"nodes { op: PERMUTE src: 0 ints: 0 int_value: 1 }", "another payload"},
      {"nodes { op: REDUCE_AXIS src: 0 reduce { op: SUB axes: 0 } }", "Add, Mul or Max"},
      {"nodes { op: VCONST dtype: INT8 values { ints: 1 floats: 2 } }", "exactly one list"},
      {"nodes { op: BINARY dtype: INT32 data: '12345' }", "5 bytes"},
      {"nodes { op: NEG src: 0 }", "Sink"},
  };
  for (const auto& [node, cause] : cases) {
    const std::string error = Error(kFour + std::string(node));
    EXPECT_THAT(error, testing::StartsWith("INVALID_ARGUMENT: node 1: ")) << node;
    EXPECT_THAT(error, HasSubstr(cause));
  }
  EXPECT_EQ(Error(""), "INVALID_ARGUMENT: the graph has no nodes");
  EXPECT_THAT(
      Error(kFour + std::string("nodes { op: PARAM dtype: FLOAT32 param { slot: 1 size: 3 } }"
                                "nodes { op: ADD src: [0, 1] }")),
      HasSubstr("node 2: Add: operands have shapes"));
}

TEST(GraphCodec, EachLimitAdmitsItsValueAndRefusesMore) {
  const std::string graph = kFour + std::string(R"(
      nodes { op: RESHAPE src: 0 dims: [1, 2, 2] }
      nodes { op: ASSIGN src: [1, 1] }
      nodes { op: SINK src: 2 })");
  EXPECT_EQ(Error(graph, {.nodes = 4, .rank = 3, .buffer_bytes = 16}), "OK");
  EXPECT_THAT(Error(graph, {.nodes = 3}), HasSubstr("RESOURCE_EXHAUSTED: the graph has over 3"));
  EXPECT_THAT(Error(graph, {.rank = 2}), HasSubstr("RESOURCE_EXHAUSTED: node 1: rank 3"));
  EXPECT_THAT(Error(graph, {.buffer_bytes = 15}), HasSubstr("RESOURCE_EXHAUSTED: node 0"));
  EXPECT_THAT(
      Error(kFour + std::string("nodes { op: GETADDR src: 0 }"), {.allow_custom_code = false}),
      HasSubstr("node 1: Getaddr needs a daemon that was started with --allow_custom_code"));
}

TEST(GraphCodec, EveryKindOfPayloadAndTagSurvivesARoundTrip) {
  const UOp x = Param(3, kFloat32, 8, /*alias_group=*/2);
  const UOp i = Range(8, 5, AxisType::kReduce);
  const UOp lanes = VConst(kFloat32, {1.5, -0.0, std::numeric_limits<double>::infinity(), 4.0});
  const UOp root = Sink({
      Const(kFloat32, -0.0),
      Const(dtypes::kUInt64, ~uint64_t{0}),
      Const(dtypes::kInt8.Vec(4), -3),
      BoolConst(false),
      VConst(dtypes::kBool, {true, false}),
      VConst(dtypes::kUInt8, {1, 255}),
      VConst(dtypes::kInt32, {-1, 2}),
      BufferView(BufferWithId(-7, dtypes::kInt16, 9, "cpu:1"), 4, 2),
      BinaryData(dtypes::kUInt8, std::string("\xff\0\x80", 3)),
      Bind(DefineVar("n", 1, 9, dtypes::kInt32), 4),
      DefineLocal(0, kFloat32, 4),
      DefineReg(1, kFloat32.Vec(8), 2),
      Reduce(Op::kMax, Load(Index(x, {i}), kFloat32.Vec(4)), {i}),
      ReduceAxis(Op::kAdd, Permute(Reshape(x, {2, 4}), {1, 0}), {1}),
      Permute(Const(kFloat32, 1), {}),
      Contiguous(x),
      Contiguous(x, {{"unroll", 4}}),
      Bufferize(i, {i}, AddrSpace::kGlobal),
      Unroll(lanes, {{3, 4}}),
      Wmma(lanes, lanes, lanes,
           {16, 8, 4, 32, ScalarType::kFloat16, ScalarType::kFloat32, {{1, 4}}}),
      Customi({i}, "{0} + 1", dtypes::kIndex),
      x.WithTag(Ints{}),
      x.WithTag(Ints{1, -2}),
      x.WithTag(std::string()),
  });
  const absl::StatusOr<UOp> decoded = DecodeTrustedGraph(EncodeGraph(root).SerializeAsString());
  ASSERT_TRUE(decoded.ok()) << decoded.status();
  for (size_t n = 0; n < root.sources().size(); ++n) {
    EXPECT_EQ(decoded->source(n), root.source(n)) << "effect " << n;
  }
}

TEST(GraphCodec, ADeepChainIsDecodedAndFreed) {
  const int64_t baseline = UOp::LiveCount();
  {
    UOp x = Param(1, kFloat32, 4);
    for (int i = 0; i < 100'000; ++i) x = Alu(Op::kNeg, {x});
    const UOp root = Sink({Assign(Param(0, kFloat32, 4), x)});
    EXPECT_EQ(DecodeGraph(EncodeGraph(root)).value(), root);
  }
  EXPECT_EQ(UOp::LiveCount(), baseline);
}

}  // namespace
}  // namespace uopd
