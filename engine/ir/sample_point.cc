#include "engine/ir/sample_point.h"

#include <algorithm>
#include <iterator>

#include "engine/ir/accessors.h"
#include "engine/ir/evaluate.h"
#include "engine/ir/traverse.h"

namespace uopd {
namespace {

// As indices, these fall before, at the start of and beyond a buffer.
constexpr int64_t kContents[] = {0, 0, -1, INT32_MAX, 1, 100};

}  // namespace

SamplePoint::SamplePoint(int sample)
    : sample_(sample), random_(sample + 1), contents_(kContents[sample % std::size(kContents)]) {}

int64_t SamplePoint::Pick(int64_t least, int64_t greatest) {
  const uint64_t choice = random_() % 5;
  if (sample_ == 0 || choice < 2) return greatest;
  if (choice < 4) return least;
  const uint64_t span = static_cast<uint64_t>(greatest) - static_cast<uint64_t>(least);
  return least + static_cast<int64_t>(random_() % std::max<uint64_t>(span, 1));
}

bool SamplePoint::Enter(const UOp& control) {
  const bool is_loop = control.is(Op::kRange);
  const Value& value = Evaluate(is_loop ? RangeEnd(control) : control);
  if (value.empty() || value[0].AsInt() <= 0) return false;
  if (is_loop) {
    const int64_t iteration = sample_ == 1 ? 0 : Pick(0, value[0].AsInt() - 1);
    values_[control.id()] = {Normalize(iteration, control.dtype().scalar())};
  }
  return true;
}

const SamplePoint::Value& SamplePoint::Evaluate(const UOp& expression) {
  VisitPostOrder(
      expression, [&](const UOp& node) { return !values_.contains(node.id()); },
      [&](const UOp& node) { values_.emplace(node.id(), Compute(node)); });
  return ValueOf(expression);
}

SamplePoint::Value SamplePoint::Compute(const UOp& node) {
  if (node.is(Op::kConst)) return {ConstValue(node)};
  if (node.is(Op::kVConst)) return {node.arg_as<Scalars>().begin(), node.arg_as<Scalars>().end()};
  if (node.is(Op::kDefineVar)) {
    const VarArg& variable = node.arg_as<VarArg>();
    return {Normalize(Pick(variable.min, variable.max), node.dtype().scalar())};
  }
  if (node.is(Op::kLoad)) return ComputeLoad(node);
  const bool resizes =
      node.is(Op::kBitcast) && node.dtype().lanes() != node.source(0).dtype().lanes();
  if (!node.is(ops::kElementwise | OpSet{Op::kVectorize, Op::kCat, Op::kGep}) || resizes ||
      std::ranges::any_of(node.sources(), [&](const UOp& u) { return ValueOf(u).empty(); })) {
    return {};
  }
  Value value;
  if (node.is({Op::kVectorize, Op::kCat})) {
    for (const UOp& part : node.sources()) {
      for (int i = 0; i < part.dtype().lanes(); ++i) value.push_back(Lane(ValueOf(part), i));
    }
  } else {
    for (int i = 0; i < node.dtype().lanes(); ++i) value.push_back(ComputeLane(node, i));
  }
  return value;
}

SamplePoint::Value SamplePoint::ComputeLoad(const UOp& load) const {
  const UOp& index = AccessIndex(load);
  if (!IndexBuffer(index).is({Op::kParam, Op::kAlloc})) return {};
  const Scalar element = Normalize(contents_, load.dtype().scalar());
  if (!IndexHasGate(index)) return {element};
  const Value& gate = ValueOf(IndexGate(index));
  const Value otherwise =
      LoadAlt(load) ? ValueOf(LoadAlt(load)) : Value{Normalize(0, load.dtype().scalar())};
  Value value;
  for (int i = 0; i < load.dtype().lanes() && !gate.empty() && !otherwise.empty(); ++i) {
    value.push_back(Lane(gate, i).AsBool() ? element : Lane(otherwise, i));
  }
  return value;
}

Scalar SamplePoint::ComputeLane(const UOp& node, int lane) const {
  const Value& first = ValueOf(node.source(0));
  const ScalarType type = node.sources().back().dtype().scalar();
  if (node.is(Op::kGep)) return Lane(first, static_cast<int>(node.arg_as<Ints>()[lane]));
  if (node.is(Op::kCast)) return EvaluateCast(Lane(first, lane), node.dtype().scalar());
  if (node.is(Op::kBitcast))
    return FromBits(ToBits(Lane(first, lane), type), node.dtype().scalar());
  absl::InlinedVector<Scalar, 3> operands;
  for (const UOp& source : node.sources()) operands.push_back(Lane(ValueOf(source), lane));
  return EvaluateAlu(node.op(), type, operands);
}

}  // namespace uopd
