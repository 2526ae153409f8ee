#include "server/compile/graph_difference.h"

#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/print.h"
#include "engine/ir/traverse.h"

namespace uopd {
namespace {

using v1::Miss;

// From the most telling.
enum class Change : uint8_t {
  kParameterType,
  kType,
  kParameterShape,
  kParameterSize,
  kShape,
  kConstant,
  kAxesOrBounds,
  kArguments,
};

uint64_t Mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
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
    case Change::kShape:
      return {Miss::SHAPE, node + shapes};
    case Change::kConstant:
      if (now.is(Op::kBinary)) return {Miss::CONSTANT, "a table of " + type + " has new values"};
      return {Miss::CONSTANT,
              absl::StrCat("a constant of type ", type, " is ", ArgToString(now.arg()), " and was ",
                           ArgToString(before.arg()))};
    case Change::kAxesOrBounds:
      return {Miss::SHAPE, absl::StrCat(Describe(now), " was ", Describe(before))};
    case Change::kArguments:
      break;
  }
  return {Miss::ARGUMENTS, absl::StrCat(Describe(now), " was ", Describe(before))};
}

}  // namespace

uint64_t Skeleton(const UOp& root) {
  absl::flat_hash_map<const void*, uint64_t> hashes;
  for (const UOp& u : Toposort(root)) {
    uint64_t hash = Mix(1, static_cast<uint64_t>(u.op()));
    for (const UOp& source : u.sources()) hash = Mix(hash, hashes.at(source.id()));
    hashes[u.id()] = hash;
  }
  return hashes.at(root.id());
}

GraphDifference CompareGraphs(const UOp& now, const UOp& before) {
  GraphDifference difference;
  std::optional<Change> most_telling;
  // Each node is compared with its first partner only, which keeps the walk linear. The last of the
  // three is a hash of the path from the root.
  absl::flat_hash_set<const void*> seen;
  std::vector<std::tuple<UOp, UOp, uint64_t>> pending = {{now, before, 1}};
  while (!pending.empty()) {
    const auto [a, b, path] = std::move(pending.back());
    pending.pop_back();
    if (a == b || a.op() != b.op() || a.sources().size() != b.sources().size()) continue;
    if (!seen.insert(a.id()).second) continue;
    if (const std::optional<Change> change = ChangeOf(a, b)) {
      ++difference.count;
      if (!most_telling || *change < *most_telling) {
        most_telling = change;
        std::tie(difference.cause, difference.detail) = Tell(*change, a, b);
        difference.place = path;
      }
    }
    for (size_t i = a.sources().size(); i-- > 0;) {
      pending.emplace_back(a.source(i), b.source(i), Mix(path, i + 1));
    }
  }
  return difference;
}

}  // namespace uopd
