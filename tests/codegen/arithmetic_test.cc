// Compiled arithmetic against engine/ir/evaluate.h, for every op and type on every target. Targets
// that this CPU cannot run are compiled, and then skipped.

#include <cmath>
#include <cstring>
#include <limits>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "engine/backends/cpu/targets.h"
#include "engine/ir/build.h"
#include "engine/ir/evaluate.h"
#include "engine/ir/print.h"
#include "engine/ir/verify.h"
#include "gtest/gtest.h"
#include "tests/codegen/test_kernel.h"
#include "tests/thorough.h"

namespace uopd {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<DType> AllTypes() {
  std::vector<DType> types;
  for (int i = 1; i <= static_cast<int>(ScalarType::kFloat64); ++i) {
    types.emplace_back(static_cast<ScalarType>(i));
  }
  return types;
}

// Values of one type, as they lie in memory.
struct Column {
  DType type;
  std::vector<char> bytes;

  int64_t size() const { return std::ssize(bytes) / type.bytes(); }
  void Add(const Scalar& value) { AddBits(ToBits(Normalize(value, type.scalar()), type.scalar())); }
  void AddBits(uint64_t bits) {
    const char* start = reinterpret_cast<const char*>(&bits);
    bytes.insert(bytes.end(), start, start + type.bytes());
  }
  uint64_t Bits(int64_t i) const {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[i * type.bytes()], type.bytes());
    return bits;
  }
  Scalar At(int64_t i) const { return FromBits(Bits(i), type.scalar()); }
};

Scalars EdgeValues(DType type) {
  if (type.is_float()) {
    return {0.0,          -0.0,    1.0,       -1.0,       0.5,          -0.7,      1.5,
            2.5,          -3.0,    2.0,       -2.5,       100.0,        1e-40,     1e-310,
            65520,        -1e-6,   8388609.0, 0x1p52 + 1, -1e30,        1e300,     7.0,
            0.001,        449.0,   -1e5,      3e9,        1.0e19,       kInfinity, -kInfinity,
            std::nan(""), 1.7e308, -1.7e308,  5e-324,     0x1p31 + 0.5, -0x1p31,   0x1p32,
            0x1p63,       0x1p64};
  }
  const int bits = type.bytes() * 8;
  return {0,
          1,
          -1,
          2,
          -2,
          3,
          7,
          -7,
          55,
          110,
          bits - 1,
          bits,
          LowestValue(type.scalar()),
          HighestValue(type.scalar()),
          0x5deece66d1234567,
          0x0100000100000001,
          0x01010001};
}

// Every pair of edge values, with a third operand, then random bits up to a multiple of `lanes`.
std::vector<Column> Operands(DType type, int lanes) {
  std::vector<Column> columns(3, Column{type});
  const Scalars edges = EdgeValues(type);
  for (size_t i = 0; i < edges.size() * edges.size(); ++i) {
    columns[0].Add(edges[i % edges.size()]);
    columns[1].Add(edges[i / edges.size()]);
    columns[2].Add(edges[i * 5 / 3 % edges.size()]);
  }
  std::mt19937_64 random(7);
  for (int i = 0; i < 200 || columns[0].size() % lanes != 0; ++i) {
    for (Column& column : columns) column.AddBits(type.is_bool() ? random() % 2 : random());
  }
  return columns;
}

// Runs `compute`, a function from one vector of each input to a list of results, in one kernel.
template <typename Compute>
std::vector<Column> Map(const Target& target, int lanes, std::vector<Column> inputs,
                        const Compute& compute) {
  const int64_t size = inputs[0].size();
  const UOp i = Range(size / lanes, 0);
  std::vector<Region> buffers;
  const auto place = [&](Column& column) {
    buffers.push_back(RegionOf(column.bytes));
    return Index(Param(buffers.size() - 1, column.type, size), {i * lanes});
  };
  UOps loads;
  for (Column& input : inputs) loads.push_back(Load(place(input), input.type.Vec(lanes)));
  const UOps results = compute(loads);
  std::vector<Column> outputs;
  std::vector<Statement> body;
  for (const UOp& result : results) {
    const DType type = result.dtype().Vec(1);
    outputs.push_back({type, std::vector<char>(size * type.bytes())});
    body.push_back(Do({Store(place(outputs.back()), result)}));
  }
  EXPECT_EQ(CompileAndRun(Nest({For(i, body)}), target, buffers), absl::OkStatus());
  return CanRun(target) ? outputs : std::vector<Column>();
}

bool Matches(const Column& output, int64_t i, const Scalar& expected, uint64_t ulps = 0) {
  if (output.type.is_float() && std::isnan(expected.AsFloat())) {
    return std::isnan(output.At(i).AsFloat());
  }
  const uint64_t bits = ToBits(expected, output.type.scalar());
  return std::max(bits, output.Bits(i)) - std::min(bits, output.Bits(i)) <= ulps;
}

Scalar Expected(Op op, DType type, const Scalars& operands, const Target& target) {
  const bool fuses = target.device != DeviceKind::kCpu || target.As<CpuTarget>().native.fma;
  if (op != Op::kMulacc || fuses || !type.is_float()) {
    return EvaluateAlu(op, type.scalar(), operands);
  }
  const ScalarType working = type.bytes() < 4 ? ScalarType::kFloat32 : type.scalar();
  const Scalar product = EvaluateAlu(Op::kMul, working, {operands[0], operands[1]});
  return Normalize(EvaluateAlu(Op::kAdd, working, {product, operands[2]}), type.scalar());
}

void CheckOp(Op op, const std::vector<Column>& inputs, const Column& output, const Target& target) {
  const DType type = inputs[0].type;
  const bool approximates = type.is_float() && ops::kTranscendental.contains(op);
  for (int64_t i = 0; i < output.size(); ++i) {
    Scalars operands;
    for (int k = 0; k < InfoOf(op).min_sources; ++k) operands.push_back(inputs[k].At(i));
    const Scalar expected = Expected(op, type, operands, target);
    if (Matches(output, i, expected, approximates ? (type.bytes() < 4 ? 1 : 4) : 0)) continue;
    if (op == Op::kMax && expected.AsFloat() == 0 && output.At(i).AsFloat() == 0) continue;
    FAIL() << OpName(op) << testing::PrintToString(operands) << " on " << type << " gave "
           << output.At(i) << ", not " << expected;
  }
}

struct Shape {
  Target target;
  int lanes = 1;
};

void PrintTo(const Shape& shape, std::ostream* out) {
  *out << shape.target.name << " x" << shape.lanes;
}

std::vector<Shape> Shapes() {
  std::vector<Shape> shapes = {{HostTarget(), 1}, {HostTarget(), 3}};
  for (const Target& target : CpuTargets()) {
    // Targets such as x86-64-v4-amx differ from x86-64-v4 only in their contractions.
    if (!target.name.starts_with("x86-64-v4-")) shapes.push_back({target, VectorBytes(target) / 4});
  }
  if (IsThorough()) {
    for (const Target& target : CpuTargets()) {
      for (const int lanes : {1, 2, 5, 7, 24, 32}) shapes.push_back({target, lanes});
    }
    shapes.push_back({*ParseTarget("opencl"), 2});
    if (const Target cuda = *ParseTarget("sm_90"); !cuda.backend->ToolchainVersion(cuda).empty())
      shapes.push_back({cuda, 2});
  }
  return shapes;
}

class ArithmeticTest : public testing::TestWithParam<Shape> {
 protected:
  const Target target_ = GetParam().target;
  const int lanes_ = GetParam().lanes;
};

INSTANTIATE_TEST_SUITE_P(Targets, ArithmeticTest, testing::ValuesIn(Shapes()));

TEST_P(ArithmeticTest, EveryOpMatchesItsDefinition) {
  for (const DType type : AllTypes()) {
    // Narrow floats share float32's code for these, between conversions that other ops test.
    const bool skips_transcendentals = type.is_float() && type.bytes() < 4 && !IsThorough();
    const OpSet skipped = skips_transcendentals ? ops::kTranscendental - Op::kExp2 : OpSet();
    const std::vector<Column> inputs = Operands(type, lanes_);
    std::vector<Op> tested;
    const auto outputs = Map(target_, lanes_, inputs, [&](UOpSpan loads) {
      UOps results;
      for (const Op op : (ops::kAlu - Op::kWhere - skipped).ToList()) {
        const auto result = TryMake(op, std::nullopt, loads.first(InfoOf(op).min_sources));
        if (!result.ok()) continue;
        tested.push_back(op);
        results.push_back(*result);
      }
      return results;
    });
    EXPECT_GE(tested.size(), 10);
    for (size_t k = 0; k < outputs.size(); ++k) CheckOp(tested[k], inputs, outputs[k], target_);
  }
}

TEST_P(ArithmeticTest, ConstantOperandsGiveTheSameResults) {
  for (const DType type : {dtypes::kInt8, dtypes::kUInt32, dtypes::kInt64, dtypes::kFloat32}) {
    const std::vector<Op> tested =
        type.is_float() ? std::vector{Op::kPow, Op::kMax}
                        : std::vector{Op::kDiv, Op::kMod, Op::kTruncdiv, Op::kTruncmod, Op::kShr};
    const Scalars constants = type.is_float() ? Scalars{0, 1, 2, 3, 4, -1, -2, 0.5, -0.5}
                                              : Scalars{0, 1, -1, 4, 7, -3, 64};
    const Column x = Operands(type, lanes_)[0];
    const auto outputs = Map(target_, lanes_, {x}, [&](UOpSpan loads) {
      UOps results;
      for (const Scalar& constant : constants) {
        for (const Op op : tested) {
          results.push_back(Alu(op, {loads[0], ConstLike(loads[0], constant)}));
        }
      }
      return results;
    });
    for (size_t k = 0; k < outputs.size(); ++k) {
      Column y = {type};
      for (int64_t i = 0; i < x.size(); ++i) y.Add(constants[k / tested.size()]);
      CheckOp(tested[k % tested.size()], {x, y}, outputs[k], target_);
    }
  }
}

// Besides the edges: every 8-bit value, and the ties between narrow floats with their neighbours.
Column CastInputs(DType type, int lanes) {
  Column column = {type};
  for (const Scalar& value : EdgeValues(type)) column.Add(value);
  for (int i = 0; i < 256; ++i) {
    if (type.bytes() <= 2) {
      column.AddBits(type.is_bool() ? i % 2 : i * 257);
      continue;
    }
    const int precision = std::vector{3, 4, 8, 11}[i % 4];
    const int exponent = type.is_float() ? i / 6 - 26 : i / 4 % (type.bytes() * 8 - 1);
    column.Add(std::ldexp(1 + std::ldexp(i % 3 == 0 ? 3 : 1, -precision), exponent));
    const uint64_t tie = column.Bits(column.size() - 1);
    column.AddBits(i % 8 < 4 ? tie + 1 : tie - 1);
  }
  while (column.size() % lanes != 0) column.Add(-5);
  return column;
}

TEST_P(ArithmeticTest, EveryCastMatchesItsDefinition) {
  for (const DType from : AllTypes()) {
    const Column input = CastInputs(from, lanes_);
    const auto outputs = Map(target_, lanes_, {input}, [](UOpSpan loads) {
      UOps results;
      for (const DType to : AllTypes()) results.push_back(Cast(loads[0], to));
      return results;
    });
    for (const Column& output : outputs) {
      for (int64_t i = 0; i < input.size(); ++i) {
        if (Matches(output, i, EvaluateCast(input.At(i), output.type.scalar()))) continue;
        FAIL() << from << " " << input.At(i) << " to " << output.type << " gave " << output.At(i);
      }
    }
  }
}

TEST_P(ArithmeticTest, AFloatOutOfRangeBecomesAFixedInteger) {
  struct Case {
    double value;
    DType type;
    Scalar expected;
  };
  const Case cases[] = {{300.7, dtypes::kUInt8, 44},
                        {-1.5, dtypes::kUInt16, 65535},
                        {3e9, dtypes::kInt16, 0},
                        {3e9, dtypes::kInt32, INT32_MIN},
                        {std::nan(""), dtypes::kInt32, INT32_MIN},
                        {-2, dtypes::kUInt32, 0xFFFFFFFE},
                        {5e9, dtypes::kUInt32, 0x80000000},
                        {-kInfinity, dtypes::kInt64, INT64_MIN},
                        {kInfinity, dtypes::kUInt64, uint64_t{1} << 63}};
  for (const auto& [value, type, expected] : cases) {
    Column x = {dtypes::kFloat32};
    for (int i = 0; i < lanes_; ++i) x.Add(value);
    // LLVM folds a constant's cast by rules of its own.
    const auto outputs = Map(target_, lanes_, {x}, [&](UOpSpan loads) {
      return UOps{Cast(loads[0], type), Cast(ConstLike(loads[0], value), type)};
    });
    for (const Column& output : outputs) {
      EXPECT_EQ(output.At(lanes_ - 1), Normalize(expected, type.scalar())) << value << " " << type;
    }
  }
}

TEST_P(ArithmeticTest, LanesFoldToOneValue) {
  for (const DType type : {dtypes::kBool, dtypes::kInt16, dtypes::kFloat16, dtypes::kFloat64}) {
    Column input = {type};
    for (int i = 0; i < 8 * lanes_; ++i) input.Add(i < lanes_ ? 1 : i * 7 % 5 - 2);
    const std::vector<Op> tested = ops::kReduce.ToList();
    const auto outputs = Map(target_, lanes_, {input}, [&](UOpSpan loads) {
      UOps results;
      for (const Op op : tested) results.push_back(Broadcast(Reduce(op, loads[0], {}), lanes_));
      return results;
    });
    for (size_t k = 0; k < outputs.size(); ++k) {
      for (int64_t first = 0; first < input.size(); first += lanes_) {
        Scalar expected = input.At(first);
        for (int i = 1; i < lanes_; ++i) {
          expected = EvaluateAlu(tested[k], type.scalar(), {expected, input.At(first + i)});
        }
        EXPECT_EQ(outputs[k].At(first), expected) << OpName(tested[k]) << " of " << type;
      }
    }
  }
}

TEST_P(ArithmeticTest, EqualProductsCancel) {
  Column x = {dtypes::kFloat32};
  for (int i = 0; i < lanes_; ++i) x.Add(1e15 / 3);
  const auto outputs = Map(target_, lanes_, {x, x}, [](UOpSpan loads) {
    return UOps{loads[0] * loads[0] + Negate(loads[1] * loads[1])};
  });
  for (const Column& output : outputs) EXPECT_EQ(output.At(0), Scalar(0.0));
}

}  // namespace
}  // namespace uopd
