#include "server/compile/graph_difference.h"

#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "engine/ir/accessors.h"
#include "engine/ir/float_format.h"
#include "engine/ir/print.h"
#include "server/compile/outline.h"

namespace uopd {
namespace {

using v1::Miss;

// From the most telling.
enum class Change : uint8_t {
  kParameterType,
  kType,
  kParameterShape,
  kParameterSize,
  kCast,
  kShape,
  kView,
  kConstant,
  kAxesOrBounds,
  kArguments,
};

// Of two nodes with different ops, the one that only its own graph has. Null if there is none.
UOp* Unmatched(UOp& a, UOp& b) {
  for (const Op op : kIncidentalOps) {
    if (a.is(op) != b.is(op)) return a.is(op) ? &a : &b;
  }
  return nullptr;
}

// A float as its author wrote it: 0.1, though float32 holds 0.10000000149011612.
std::string ConstantText(const UOp& u) {
  if (!u.is(Op::kConst) || !u.dtype().is_float()) return ArgToString(u.arg());
  const double value = ConstValue(u).AsFloat();
  for (int digits = 1; digits <= 9; ++digits) {
    double shorter = 0;
    if (absl::SimpleAtod(absl::StrFormat("%.*g", digits, value), &shorter) &&
        RoundToFloat(shorter, u.dtype().scalar()) == value) {
      return Scalar(shorter).ToString();
    }
  }
  return ArgToString(u.arg());
}

std::optional<Change> ChangeOf(const UOp& now, const UOp& before) {
  const bool is_parameter = now.is(Op::kParam);
  if (now.dtype().base() != before.dtype().base()) {
    return is_parameter ? Change::kParameterType : Change::kType;
  }
  if (now.shape() != before.shape()) {
    if (is_parameter) return Change::kParameterSize;
    const bool views_parameter = now.is(Op::kReshape) && now.source(0).is(Op::kParam);
    return views_parameter ? Change::kParameterShape : Change::kShape;
  }
  if (now.arg() == before.arg()) return std::nullopt;
  if (now.is({Op::kConst, Op::kVConst, Op::kBinary, Op::kBufferView})) return Change::kConstant;
  return KindOf(now.arg()) == ArgKind::kParam ? Change::kArguments : Change::kAxesOrBounds;
}

std::pair<Miss::Cause, std::string> Tell(Change change, const UOp& now, const UOp& before) {
  const auto parameter = [](const UOp& u) { return absl::StrCat("parameter ", ParamSlot(u)); };
  const std::string type = now.dtype().base().ToString();
  const std::string types =
      absl::StrCat(" is ", type, " and was ", before.dtype().base().ToString());
  const std::string shapes = absl::StrCat(" has shape ", ShapeToString(now.shape()), " and had ",
                                          ShapeToString(before.shape()));
  const std::string node = absl::StrCat("a node with op ", OpName(now.op()));
  switch (change) {
    case Change::kParameterType:
      return {Miss::DTYPE, parameter(now) + types};
    case Change::kType:
      return {Miss::DTYPE, node + types};
    case Change::kParameterShape:
      return {Miss::SHAPE, parameter(now.source(0)) + shapes};
    case Change::kParameterSize:
      return {Miss::SHAPE, parameter(now) + shapes};
    case Change::kCast:
      return {Miss::DTYPE, now.is(Op::kCast)
                               ? "a cast to " + type + " is new"
                               : "a cast to " + before.dtype().base().ToString() + " is gone"};
    case Change::kView:
      return {Miss::SHAPE, "a tensor" + shapes};
    case Change::kShape:
      return {Miss::SHAPE, node + shapes};
    case Change::kConstant:
      if (now.is(Op::kBinary)) return {Miss::CONSTANT, "a table of " + type + " has new values"};
      return {Miss::CONSTANT, absl::StrCat("a constant of type ", type, " is ", ConstantText(now),
                                           " and was ", ConstantText(before))};
    case Change::kAxesOrBounds:
      if (now.is(Op::kDefineVar)) {
        return {Miss::SHAPE, absl::StrCat("a variable runs from ", now.vmin(), " to ", now.vmax(),
                                          " and ran from ", before.vmin(), " to ", before.vmax())};
      }
      return {Miss::SHAPE, absl::StrCat(Describe(now), " was ", Describe(before))};
    case Change::kArguments:
      break;
  }
  return {Miss::ARGUMENTS, absl::StrCat(Describe(now), " was ", Describe(before))};
}

}  // namespace

GraphDifference CompareGraphs(const UOp& now, const UOp& before) {
  GraphDifference difference;
  std::optional<Change> most_telling;
  // Each node is compared with its first partner only, which keeps the walk linear. With a pair go
  // a hash of the path from the root, and the last computation on that path.
  absl::flat_hash_set<const void*> seen;
  std::vector<std::tuple<UOp, UOp, uint64_t, UOp>> pending = {{now, before, 1, now}};
  while (!pending.empty()) {
    auto [a, b, path, user] = std::move(pending.back());
    pending.pop_back();
    const auto note = [&](Change change) {
      ++difference.count;
      if (most_telling && change >= *most_telling) return;
      most_telling = change;
      std::tie(difference.cause, difference.detail) = Tell(change, a, b);
      difference.place = path;
    };
    constexpr int kMostSkipped = 8;
    for (int skipped = 0; skipped < kMostSkipped && Unmatched(a, b) != nullptr; ++skipped) {
      UOp& extra = *Unmatched(a, b);
      note(extra.is(Op::kCast) ? Change::kCast : Change::kView);
      difference.computations.insert(a.is(Op::kCast) && IsComputation(a) ? a : user);
      extra = UOp(extra.source(0));
    }
    if (a == b || a.op() != b.op() || a.sources().size() != b.sources().size()) continue;
    if (IsComputation(a)) user = a;
    const std::optional<Change> change = ChangeOf(a, b);
    if (change) difference.computations.insert(user);
    if (!seen.insert(a.id()).second) continue;
    if (change) note(*change);
    for (size_t i = a.sources().size(); i-- > 0;) {
      pending.emplace_back(a.source(i), b.source(i), MixHash(path, i + 1), user);
    }
  }
  return difference;
}

}  // namespace uopd
