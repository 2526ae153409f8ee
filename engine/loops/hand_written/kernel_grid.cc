#include "engine/loops/hand_written/kernel_grid.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "engine/ir/range_scope.h"
#include "engine/loops/hand_written/kernel_memory.h"
#include "engine/loops/hand_written/kernel_scopes.h"

namespace uopd {
namespace {

constexpr int64_t kMostPoints = INT32_MAX;

// A dimension of the grid. Among blocks or among threads, a lower `order` varies faster.
struct Dimension {
  bool of_threads = false;
  int64_t order = 0;

  friend auto operator<=>(const Dimension&, const Dimension&) = default;
};

absl::Status Invalid(const UOp& node, absl::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat(Describe(node), ": ", cause));
}

std::optional<Dimension> NamedDimension(absl::string_view name) {
  for (int64_t axis = 0; axis < 3; ++axis) {
    const absl::string_view letter = absl::string_view("xyz").substr(axis, 1);
    if (name == absl::StrCat("lidx", axis) || name == absl::StrCat("threadIdx.", letter)) {
      return Dimension{true, axis};
    }
    if (name == absl::StrCat("gidx", axis) || name == absl::StrCat("idx", axis) ||
        name == absl::StrCat("blockIdx.", letter)) {
      return Dimension{false, axis};
    }
  }
  return std::nullopt;
}

bool IsKnownAtLaunch(const UOp& end) {
  return (ops::kElementwise | Op::kConst | Op::kDefineVar).contains_all(end.reachable_ops());
}

// The Ranges that number threads or blocks, in topological order.
UOps GridRanges(const UOp& sink, const UOps& nodes) {
  UOpSet enclosing;
  for (const UOp* node = &sink; node->is(Op::kEnd) || node->is(Op::kStore) ||
                                (node->is({Op::kSink, Op::kGroup}) && node->sources().size() == 1);
       node = &node->source(0)) {
    const UOpSpan ended = EndedRanges(*node);
    if (std::ranges::count(ended, AxisType::kOuter, RangeType) > 0) break;
    enclosing.insert(ended.begin(), ended.end());
  }
  absl::flat_hash_set<int64_t> loops;  // The ids whose iterations one thread must see.
  for (const UOp& node : nodes) {
    if (node.is(Op::kUnroll)) {
      for (const AxisSize& axis : node.arg_as<AxisSizes>()) loops.insert(axis.axis);
    } else if (node.is({Op::kReduce, Op::kScan, Op::kBufferize})) {
      for (const UOp& range : node.sources().subspan(1)) {
        if (range.is(Op::kRange)) loops.insert(RangeId(range));
      }
    }
  }
  UOps ranges;
  for (const UOp& node : nodes) {
    if (!node.is(Op::kRange) || loops.contains(RangeId(node))) continue;
    const bool is_parallel =
        RangeType(node) == AxisType::kGlobal || RangeType(node) == AxisType::kThread;
    if (SharesMemory(node)
            ? ConstInt(RangeEnd(node)) > 0
            : is_parallel && enclosing.contains(node) && IsKnownAtLaunch(RangeEnd(node))) {
      ranges.push_back(node);
    }
  }
  return ranges;
}

UOp WithSpecials(const UOp& sink, const UOpMap& specials) {
  return Transform(
      sink, [&](const UOp& u) { return specials.contains(u) ? specials.at(u) : UOp(); },
      [](const UOp& u, UOpSpan sources) {
        if (!u.is({Op::kEnd, Op::kStore})) return u.WithSources(sources);
        UOps kept(sources.begin(), sources.end());
        const auto loops = kept.end() - std::ssize(EndedRanges(u));
        kept.erase(std::remove_if(loops, kept.end(), [](auto& r) { return r.is(Op::kSpecial); }),
                   kept.end());
        return u.is(Op::kEnd) && kept.size() == 1 ? Group(kept) : u.WithSources(kept);
      });
}

// The digits of `number`, in a mixed radix whose least significant comes first.
UOps Digits(UOp number, const Ints& radices) {
  UOps digits;
  for (size_t i = 0; i < radices.size(); ++i) {
    digits.push_back(i + 1 < radices.size() ? Mod(number, radices[i]) : number);
    number = Div(number, radices[i]);
  }
  return digits;
}

}  // namespace

bool NeedsGrid(const UOp& sink) {
  if (sink.reaches({Op::kSpecial, Op::kWmma})) return true;
  if (!sink.reaches(Op::kBarrier)) return false;
  const KernelScopes scopes(sink);
  return AnyNode(sink, [&](const UOp& u) {
    return u.is(Op::kBarrier) && std::ranges::any_of(scopes.OpenRanges(u), SharesMemory);
  });
}

absl::StatusOr<KernelGrid> PlanGrid(const UOp& sink) {
  const UOps nodes = Toposort(sink);
  std::map<Dimension, UOps> dimensions;
  for (const UOp& node : nodes) {
    if (!node.is(Op::kSpecial)) continue;
    const std::optional<Dimension> named = NamedDimension(node.arg_as<std::string>());
    if (!named) return Invalid(node, "its name must be gidx0 to gidx2, or lidx0 to lidx2");
    const UOp& end = node.source(0);
    if (named->of_threads ? ConstInt(end) <= 0 : !IsKnownAtLaunch(end)) {
      return Invalid(node, named->of_threads ? "needs a positive constant end"
                                             : "needs an end made of constants and variables");
    }
    dimensions[*named].push_back(node);
    if (dimensions[*named][0].source(0) != end) return Invalid(node, "has another end elsewhere");
  }
  UOpMap specials;
  int64_t order = 2 * std::ssize(nodes) + 3;
  for (const UOp& range : GridRanges(sink, nodes)) {
    --order;
    const UOp special =
        UOp::Make(Op::kSpecial, range.dtype(), {RangeEnd(range)}, absl::StrCat("range", order));
    specials[range] = special;
    dimensions[{SharesMemory(range), RangeType(range) == AxisType::kWarp ? -order : order}] = {
        special};
  }

  KernelGrid grid = {.sink = WithSpecials(sink, specials)};
  for (const bool of_threads : {false, true}) {
    Ints extents;
    int64_t count = 1;
    for (const auto& [dimension, uses] : dimensions) {
      if (dimension.of_threads != of_threads) continue;
      extents.push_back(std::max<int64_t>(uses[0].source(0).vmax(), 1));
      if (extents.back() > kMostPoints / count) return Invalid(uses[0], "the grid is too large");
      count *= extents.back();
    }
    UOp& number = of_threads ? grid.thread : grid.task;
    number = of_threads ? Range(count, -3, AxisType::kLocal) : Range(count, -1, AxisType::kThread);
    const UOps digits = Digits(number, extents);
    auto digit = digits.begin();
    for (const auto& [dimension, uses] : dimensions) {
      if (dimension.of_threads != of_threads) continue;
      for (const UOp& special : uses) grid.indices[special] = Cast(*digit, special.dtype());
      const UOp end = Cast(uses[0].source(0), dtypes::kIndex);
      if (digit->vmax() >= end.vmin()) grid.exists = BothGates(grid.exists, Lt(*digit, end));
      ++digit;
    }
  }
  return grid;
}

bool IsTaskLoop(const Statement& statement) {
  return statement.kind == Statement::Kind::kLoop &&
         RangeType(statement.control) == AxisType::kThread &&
         ConstInt(RangeEnd(statement.control)) > 0;
}

void SpreadTaskLoops(LoopNest& nest, int64_t threads) {
  UOps loops = {nest.task};
  Ints extents = {RangeEnd(nest.task).vmax()};
  int64_t count = extents[0];
  while (count > 1 && nest.body.size() == 1 && IsTaskLoop(nest.body[0]) &&
         RangeEnd(nest.body[0].control).vmax() <= kMostPoints / count) {
    loops.insert(loops.begin(), nest.body[0].control);
    extents.insert(extents.begin(), RangeEnd(loops[0]).vmax());
    count *= extents[0];
    nest.body = std::exchange(nest.body[0].body, {});
  }
  threads = std::min(threads, count);
  nest.task = Range((count + threads - 1) / threads, -1, AxisType::kThread);
  nest.thread = Range(threads, -3, AxisType::kLocal);
  const UOp point = nest.task * threads + nest.thread;
  // A load may be moved out of the If, so the spare threads too must have indices in bounds.
  const UOps digits = Digits(count % threads == 0 ? point : Mod(point, count), extents);
  UOpMap indices;
  for (size_t i = 0; i < loops.size(); ++i) indices[loops[i]] = Cast(digits[i], loops[i].dtype());
  RewriteStatements(nest.body, [&](const UOp& all) { return Substitute(all, indices); });
  if (count % threads == 0) return;
  nest.body = {
      {.kind = Statement::Kind::kIf, .control = Lt(point, count), .body = std::move(nest.body)}};
}

}  // namespace uopd
