#include "engine/schedule/formulas/rangeify.h"

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/float_format.h"
#include "engine/ir/numbered_graph.h"
#include "engine/schedule/formulas/window_sum.h"
#include "engine/schedule/graph/movement.h"
#include "engine/schedule/graph/view_chain.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// These bound the size of a kernel's expressions, whatever the graph's depth.
constexpr int kMaxOpsInFormula = 128;
constexpr int kMaxViewsInARow = 48;
constexpr int kMaxScalarDepth = 32;

bool IsPureScalar(const UOp& node) {
  return (ops::kElementwise | Op::kConst | Op::kDefineVar).contains_all(node.reachable_ops());
}

// A sum starts from +0, so none of its elements is -0, unless it is narrowed and underflows.
bool IsViewOfSum(const UOp& tensor) {
  const UOp* node = &tensor;
  for (int i = 0; i < kMaxViewsInARow && node->is(kViews); ++i) node = &node->source(0);
  return node->is(Op::kReduceAxis) && ReduceOp(*node) == Op::kAdd && node->dtype().bytes() >= 4;
}

// The size of a formula that is being built.
struct FormulaSize {
  double evaluations = 1;
  int ops = 0;
  UOps tensors;  // Those that it computes or views, if they are being listed.
};

// A formula's use of one element of a node. It is in the list of the node that is to give `result`.
struct Request {
  Position position;
  FormulaSize* formula = nullptr;
  Request* next = nullptr;
  UOp result;
  int views = 0;  // How many it has passed through.
};

// The part of a tensor's axis that its temporary holds: index = first + phases * step + phase.
struct AxisRegion {
  int64_t first = 0;
  int64_t phases = 1;
  UOp steps;
};

// The loops of a node that is stored.
struct Temporary {
  UOps ranges;
  UOps reduced;
  std::vector<AxisRegion> regions;
};

// How a node is computed, unless it is a leaf, or a view that passes its requests on.
struct Computation {
  absl::InlinedVector<std::unique_ptr<Request>, 2> operands;
  UOps conditions;                       // Of a Concat's parts.
  std::unique_ptr<Temporary> temporary;  // Null if the node is part of its user's formula.
};

struct NodeUses {
  Request* first = nullptr;
  Request* last = nullptr;
  std::unique_ptr<Computation> computation;
};

// For each node, whether it is a scalar that is computed from variables by so long a chain of ops
// that each user must not repeat it. Such a node is scheduled like any tensor.
std::vector<bool> FindDeepScalars(const NumberedGraph& graph) {
  std::vector<bool> is_deep(graph.size());
  if (!graph.node(graph.size() - 1).reaches(Op::kDefineVar)) return is_deep;
  std::vector<int> depths(graph.size());
  for (uint32_t number = 0; number < graph.size(); ++number) {
    const UOp& node = graph.node(number);
    if (!node.reaches(Op::kDefineVar) || !IsPureScalar(node)) continue;
    for (const uint32_t source : graph.sources(number)) {
      depths[number] = std::max(depths[number], depths[source] + 1);
    }
    is_deep[number] = depths[number] > kMaxScalarDepth;
  }
  return is_deep;
}

// The table of the table view at the bottom of an assignment's target; null if there is none.
UOp TableOf(const UOp& target) {
  const UOp* link = &target;
  while (link->is(kAddressable - Op::kPointerIndex)) link = &link->source(0);
  return link->is(Op::kPointerIndex) ? link->source(1) : UOp();
}

// The element of `state` that an entry of a table names (see ThroughTable).
UOp IndexByTable(const UOp& state, const UOp& entry) {
  const UOp address = IndexAdd(entry, -1);
  return GatedIndex(state, {address}, InRange(address, state.shape()[0]));
}

// A Group of the tensors that the writes need: each assignment's value, then its table if it has
// one.
UOp TensorsOf(const std::vector<Write>& writes) {
  UOps tensors;
  for (const Write& write : writes) {
    if (write.value.is(Op::kKernel)) continue;
    tensors.push_back(write.value);
    if (UOp table = TableOf(write.target)) tensors.push_back(std::move(table));
  }
  return Group(tensors);
}

// Works in two sweeps. The first goes from the writes to the leaves, and tells each node at which
// positions it is read. The second goes back, and builds an expression for each of those.
class Rangeifier {
 public:
  // `listed`, if given, receives each formula's tensors.
  explicit Rangeifier(Workspace& work, std::vector<UOps>* listed = nullptr)
      : work_(work),
        listed_(listed),
        graph_(TensorsOf(work.writes)),
        uses_(graph_.size()),
        is_deep_scalar_(FindDeepScalars(graph_)) {}

  void Run() {
    const uint32_t root = graph_.size() - 1;
    const uint32_t* tensor = graph_.sources(root).begin();
    std::vector<Assignment> assignments;
    for (const Write& write : work_.writes) {
      if (write.value.is(Op::kKernel)) {
        work_.nests.push_back({.custom = write});
        continue;
      }
      if (!maps_.IsEmpty(write.target)) assignments.push_back(StartAssignment(write, tensor));
      tensor += TableOf(write.target) ? 2 : 1;
    }
    for (uint32_t number = root; number-- > 0;) RequestOperands(number);
    work_.formulas.reserve(sizes_.size());
    for (uint32_t number = 0; number < root; ++number) Answer(number);
    for (auto& [formula, value, entry] : assignments) {
      if (entry) formula.target = IndexByTable(formula.target, entry->result);
      formula.value = Fold(Bitcast(value->result, formula.target.dtype().base()));
      work_.formulas.push_back(std::move(formula));
      if (listed_ != nullptr) listed_->push_back(std::move(value->formula->tensors));
    }
  }

 private:
  struct Assignment {
    Formula formula;  // With a table, its target is only the state so far.
    std::unique_ptr<Request> value;
    std::unique_ptr<Request> table_entry;
  };

  bool IsLeaf(uint32_t number) {
    const UOp& node = graph_.node(number);
    return node.is({Op::kAlloc, Op::kIota}) || (IsPureScalar(node) && !is_deep_scalar_[number]) ||
           maps_.IsEmpty(node);
  }

  void Enqueue(uint32_t number, Request& request) {
    const UOp& node = graph_.node(number);
    if (node.shape().empty()) request.position.indices.clear();
    if (request.position.gate && request.position.gate.vmax() == 0) {
      request.result = Const(node.dtype().base(), 0);
      return;
    }
    NodeUses& uses = uses_[number];
    (uses.last != nullptr ? uses.last->next : uses.first) = &request;
    uses.last = &request;
  }

  std::unique_ptr<Request> Ask(uint32_t number, Position position, FormulaSize* formula) {
    auto request = std::make_unique<Request>(Request{std::move(position), formula});
    Enqueue(number, *request);
    return request;
  }

  absl::InlinedVector<Request*, 8> RequestsFor(uint32_t number) const {
    absl::InlinedVector<Request*, 8> requests;
    for (Request* each = uses_[number].first; each != nullptr; each = each->next) {
      requests.push_back(each);
    }
    return requests;
  }

  UOp IndexOver(const UOp& size, UOps& ranges, AxisType type = AxisType::kLoop) {
    return ConstInt(size) == 1 ? IndexConst(0) : ranges.emplace_back(work_.ranges.New(size, type));
  }

  static UOp BufferIndex(const UOp& state, const Position& position) {
    UOp gate = position.gate;
    if (position.unchecked) gate = Conjoin(gate, InRange(position.indices[0], state.shape()[0]));
    return GatedIndex(state, position.indices, gate);
  }

  bool MayEndEarly(const UOp& base) const {
    return base.is(Op::kAlloc) ? static_cast<bool>(work_.memory.StorageOf(base).extent)
                               : IsTableOfPartialBuffer(base);
  }

  // In a buffer that may end early, an unchecked position must also lie within each Shrink.
  Position ToSource(const UOp& view, Position position) {
    if (position.unchecked && view.is(Op::kShrink) && MayEndEarly(BaseOf(view))) {
      for (size_t axis = 0; axis < view.shape().size(); ++axis) {
        const UOp inside = InRange(position.indices[axis], maps_.Size(view.shape()[axis]));
        if (inside.vmin() == 0) position.gate = Conjoin(position.gate, inside);
      }
    }
    return maps_.ToSource(view, std::move(position));
  }

  // `tensors` has the numbers of the write's value and table.
  Assignment StartAssignment(const Write& write, const uint32_t* tensors) {
    Assignment assignment = {.formula = {.has_layout = true}};
    Formula& formula = assignment.formula;
    Position position;
    for (const UOp& size : write.target.shape()) {
      position.indices.push_back(IndexOver(maps_.Size(size), formula.ranges));
    }
    FormulaSize* size = &sizes_.emplace_back(FormulaSize{Iterations(formula.ranges)});
    assignment.value = Ask(tensors[0], position, size);
    const UOp* view = &write.target;
    for (; !view->is({Op::kAlloc, Op::kPointerIndex}); view = &view->source(0)) {
      if (view->is(kViews)) position = maps_.ToSource(*view, std::move(position));
    }
    if (view->is(Op::kAlloc)) {
      formula.target = BufferIndex(*view, position);
    } else {
      formula.target = view->source(0);
      assignment.table_entry = Ask(tensors[1], std::move(position), size);
    }
    return assignment;
  }

  // Whether the node can be part of its user's formula without any element being computed twice.
  static bool CanFuse(const UOp& node, absl::Span<Request* const> requests) {
    if (node.is({Op::kReduceAxis, Op::kContiguous}) || node.is(kViews)) return false;
    const Request& first = *requests[0];
    double elements = 1;
    for (const UOp& size : node.shape()) elements *= static_cast<double>(size.vmax());
    return !first.position.gate && first.formula->evaluations <= elements &&
           first.formula->ops < kMaxOpsInFormula &&
           std::ranges::all_of(
               requests,
               [&](const Request* other) {
                 return other->formula == first.formula && other->position == first.position;
               });
  }

  // Gives a temporary the ranges and regions that cover all requests, and returns the position in
  // the tensor that those ranges stand for.
  Position CoverRequests(const UOp& node, absl::Span<Request* const> requests,
                         const WindowSum* windows, Temporary& temporary) {
    const bool unchecked =
        std::ranges::any_of(requests, [](const Request* r) { return r->position.unchecked; });
    Position position;
    for (size_t axis = 0; axis < node.shape().size(); ++axis) {
      const UOp size = maps_.Size(node.shape()[axis]);
      AxisRegion region = {.steps = size};
      if (size.is(Op::kConst) || unchecked) {
        const int64_t end = std::max<int64_t>(size.vmax(), 1);
        int64_t last = 0;
        region.first = end - 1;
        for (const Request* request : requests) {
          const UOp& index = request->position.indices[axis];
          region.first = std::min(region.first, std::clamp<int64_t>(index.vmin(), 0, end - 1));
          last = std::max(last, std::clamp<int64_t>(index.vmax(), 0, end - 1));
        }
        const int64_t count = last - region.first + 1;
        if (windows != nullptr && windows->Stride(axis) < count) {
          region.phases = windows->Stride(axis);
        }
        region.steps = IndexConst(CeilDiv(count, region.phases));
        position.unchecked |= !size.is(Op::kConst);
      }
      const UOp phase = IndexOver(IndexConst(region.phases), temporary.ranges);
      const UOp step = IndexOver(region.steps, temporary.ranges);
      position.indices.push_back(
          Linear(region.first).Add(step, region.phases).Add(phase, 1).Build());
      temporary.regions.push_back(std::move(region));
    }
    return position;
  }

  // Moves a view's requests to its source.
  void PassThroughView(uint32_t number, absl::Span<Request* const> requests) {
    uses_[number] = {};
    for (Request* request : requests) {
      request->position = ToSource(graph_.node(number), std::move(request->position));
      request->next = nullptr;
      ++request->views;
      if (listed_ != nullptr) request->formula->tensors.push_back(graph_.node(number));
      Enqueue(graph_.sources(number)[0], *request);
    }
  }

  // The first sweep. All of the node's users have made their requests.
  void RequestOperands(uint32_t number) {
    const UOp& node = graph_.node(number);
    if (uses_[number].first == nullptr || IsLeaf(number)) return;
    const auto requests = RequestsFor(number);
    if (node.is(kViews) && std::ranges::all_of(requests, [](const Request* request) {
          return request->views < kMaxViewsInARow;
        })) {
      return PassThroughView(number, requests);
    }
    Computation& computation = *(uses_[number].computation = std::make_unique<Computation>());
    const std::optional<WindowSum> windows =
        node.is(Op::kReduceAxis) ? WindowSum::Match(node, maps_) : std::nullopt;
    Position position;
    FormulaSize* formula = requests[0]->formula;
    if (CanFuse(node, requests)) {
      position = std::move(requests[0]->position);
    } else {
      Temporary& temporary = *(computation.temporary = std::make_unique<Temporary>());
      position = CoverRequests(node, requests, windows ? &*windows : nullptr, temporary);
      formula = &sizes_.emplace_back(FormulaSize{Iterations(temporary.ranges)});
    }
    ++formula->ops;
    if (listed_ != nullptr) formula->tensors.push_back(node);
    const absl::Span<const uint32_t> sources = graph_.sources(number);
    const auto ask = [&](uint32_t operand, Position at) {
      computation.operands.push_back(Ask(operand, std::move(at), formula));
    };
    if (node.is(Op::kReduceAxis)) {
      UOps& reduced = computation.temporary->reduced;
      uint32_t operand = sources[0];
      if (windows) {
        while (graph_.node(operand) != windows->windows()) operand = graph_.sources(operand)[0];
        position = windows->Terms(position.indices, work_.ranges, reduced);
      } else {
        for (const int64_t axis : ReduceAxes(node)) {
          position.indices[axis] =
              IndexOver(maps_.Size(ReduceValue(node).shape()[axis]), reduced, AxisType::kReduce);
        }
      }
      formula->evaluations *= Iterations(reduced);
      ask(operand, std::move(position));
    } else if (node.is(Op::kConcat)) {
      const int64_t axis = node.arg_as<int64_t>();
      for (const uint32_t part : sources) {
        const UOp size = maps_.Size(graph_.node(part).shape()[axis]);
        const UOp inside = InRange(position.indices[axis], size);
        computation.conditions.push_back(IndexLess(position.indices[axis], size));
        ask(part, {position.indices, inside.vmin() == 1 ? UOp() : inside, position.unchecked});
        position.indices[axis] = IndexSub(position.indices[axis], size);
      }
    } else if (node.is(Op::kPointerIndex)) {
      ask(sources[1], std::move(position));
    } else if (node.is(kViews)) {
      ask(sources[0], ToSource(node, std::move(position)));
    } else {
      for (const uint32_t operand : sources.first(sources.size() - 1)) ask(operand, position);
      ask(sources.back(), std::move(position));
    }
  }

  UOp LeafAt(const UOp& node, const Position& position) {
    if (maps_.IsEmpty(node)) return Const(node.dtype().base(), 0);
    if (node.is(Op::kAlloc)) return Fold(Load(BufferIndex(node, position)));
    return ZeroUnless(position.gate, node.is(Op::kIota)
                                         ? Fold(Cast(position.indices[0], node.dtype()))
                                         : maps_.Size(node));
  }

  // Narrow floats are reduced, and stored, as float32.
  static UOp Reduction(const UOp& node, const Computation& computation) {
    const bool narrow = node.dtype().is_float() && node.dtype().bytes() < 4;
    const UOp value =
        Fold(Cast(computation.operands[0]->result, narrow ? dtypes::kFloat32 : node.dtype()));
    const UOps& reduced = computation.temporary->reduced;
    if (MaxExtent(reduced) == 0) {
      return Fold(Cast(ReduceIdentity(ReduceOp(node), node.dtype()), value.dtype()));
    }
    if (!reduced.empty()) return Reduce(ReduceOp(node), value, reduced);
    // A sum of one term only turns -0 into +0.
    return ReduceOp(node) == Op::kAdd && !IsViewOfSum(ReduceValue(node))
               ? Fold(value + ConstLike(value, 0))
               : value;
  }

  // Converts a loaded element to the node's type. An empty maximum is stored as float32's -inf,
  // which would become NaN in a type that has no infinity.
  static UOp AsElementOf(const UOp& node, UOp stored) {
    const DType type = node.dtype().base();
    if (stored.dtype() == type) return stored;
    if (node.is(Op::kReduceAxis) && ReduceOp(node) == Op::kMax &&
        !FormatOf(type.scalar()).has_infinity) {
      stored = Fold(Max(stored, ConstValue(ReduceIdentity(Op::kMax, type))));
    }
    return Fold(Cast(stored, type));
  }

  static UOp Expression(const UOp& node, const Computation& computation) {
    if (node.is(Op::kReduceAxis)) return Reduction(node, computation);
    if (node.is(Op::kPointerIndex)) {
      return Fold(Load(IndexByTable(node.source(0), computation.operands[0]->result)));
    }
    if (node.is(ops::kElementwise)) {
      absl::InlinedVector<UOp, 3> operands;
      for (const auto& operand : computation.operands) operands.push_back(operand->result);
      return Fold(node.WithSources(operands));
    }
    UOp value = computation.operands.back()->result;
    for (size_t i = computation.operands.size() - 1; i-- > 0;) {
      value = Fold(Where(computation.conditions[i], computation.operands[i]->result, value));
    }
    return value;
  }

  static UOp LoadTemporary(const UOp& state, const Temporary& temporary, const Position& position) {
    UOps indices;
    UOp gate = position.gate;
    for (size_t axis = 0; axis < temporary.regions.size(); ++axis) {
      const AxisRegion& region = temporary.regions[axis];
      const UOp index = IndexAdd(position.indices[axis], -region.first);
      const UOp step = IndexDiv(index, region.phases);
      if (position.unchecked) gate = Conjoin(gate, InRange(step, region.steps));
      if (region.phases > 1) indices.push_back(IndexMod(index, region.phases));
      if (ConstInt(region.steps) != 1) indices.push_back(step);
    }
    return Fold(Load(GatedIndex(state, indices, gate)));
  }

  // The second sweep. The requests for the node's operands have their results. What a node no
  // longer needs is freed at once, while it is in the cache.
  void Answer(uint32_t number) {
    if (uses_[number].first == nullptr) return;
    const UOp& node = graph_.node(number);
    const std::unique_ptr<Computation> computation = std::move(uses_[number].computation);
    const auto answer = [&](const auto& result_at) {
      for (Request* request : RequestsFor(number)) {
        request->result = result_at(std::exchange(request->position, {}));
      }
    };
    if (!computation) return answer([&](const Position& at) { return LeafAt(node, at); });
    UOp value = Expression(node, *computation);
    if (!computation->temporary) return answer([&](const Position&) { return value; });

    Temporary& temporary = *computation->temporary;
    const UOp state = work_.memory.NewTemporary(value.dtype(), MaxExtent(temporary.ranges));
    answer(
        [&](const Position& at) { return AsElementOf(node, LoadTemporary(state, temporary, at)); });
    const Hints* hints = std::get_if<Hints>(&node.arg());
    UOp target = Index(state, temporary.ranges);
    work_.formulas.push_back({.ranges = std::move(temporary.ranges),
                              .target = std::move(target),
                              .value = std::move(value),
                              .must_store = node.is(Op::kContiguous),
                              .hints = hints != nullptr ? *hints : Hints()});
    if (listed_ != nullptr)
      listed_->push_back(std::move(computation->operands[0]->formula->tensors));
  }

  Workspace& work_;
  std::vector<UOps>* const listed_;
  IndexMaps maps_;
  const NumberedGraph graph_;
  std::vector<NodeUses> uses_;              // By node.
  const std::vector<bool> is_deep_scalar_;  // By node.
  std::deque<FormulaSize> sizes_;
};

}  // namespace

absl::Status Rangeify(Workspace& work) {
  Rangeifier(work).Run();
  work.writes = std::vector<Write>();
  return absl::OkStatus();
}

std::vector<UOps> RangeifyListingTensors(Workspace& work) {
  std::vector<UOps> tensors;
  Rangeifier(work, &tensors).Run();
  work.writes = std::vector<Write>();
  return tensors;
}

}  // namespace uopd
