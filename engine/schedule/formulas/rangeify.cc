#include "engine/schedule/formulas/rangeify.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/float_format.h"
#include "engine/ir/traverse.h"
#include "engine/schedule/graph/movement.h"
#include "engine/schedule/graph/view_chain.h"
#include "engine/schedule/formulas/window_sum.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// These bound the size of a kernel's expressions, whatever the graph's depth.
constexpr int kMaxOpsInFormula = 128;
constexpr int kMaxViewsInARow = 48;

bool IsPureScalar(const UOp& node) {
  return (ops::kElementwise | Op::kConst | Op::kDefineVar).contains_all(node.reachable_ops());
}

// Then no element is -0, unless a narrow float has underflowed to it.
bool IsViewOfSum(const UOp& tensor) {
  const UOp* node = &tensor;
  for (int i = 0; i < kMaxViewsInARow && node->is(kViews); ++i) node = &node->source(0);
  return node->is(Op::kReduceAxis) && ReduceOp(*node) == Op::kAdd && node->dtype().bytes() >= 4;
}

// The size of a formula that is being built.
struct Extent {
  double evaluations = 1;
  int ops = 0;
};

// A formula's wish for one element of a node.
struct Request {
  Position position;
  Extent* formula = nullptr;
  int views = 0;               // How many it has passed through.
  Request* forward = nullptr;  // To a view's source.
  UOp result;
};

// How an axis of a temporary covers its tensor's: index = first + phases * step + phase.
struct Cover {
  int64_t first = 0;
  int64_t phases = 1;
  UOp steps;
};

// How a node that is no leaf and no mere view is computed.
struct Computation {
  absl::InlinedVector<Request*, 3> operands;
  UOps conditions;  // Of a Concat's parts.
  UOps reduced;
  bool stored = false;
  UOps ranges;
  std::vector<Cover> covers;
};

// Requests flow from the writes to the leaves, and then expressions flow back.
class Rangeifier {
 public:
  explicit Rangeifier(Workspace& work) : work_(work) {}

  void Run() {
    UOps values;
    for (const Write& write : work_.writes) {
      if (!write.value.is(Op::kKernel)) values.push_back(write.value);
    }
    nodes_ = Toposort(Group(values));
    nodes_.pop_back();
    numbers_.reserve(nodes_.size());
    for (const UOp& node : nodes_) numbers_.emplace(node, numbers_.size());
    requests_.resize(nodes_.size());

    std::vector<std::pair<Formula, Request*>> assignments;
    for (const Write& write : work_.writes) {
      if (write.value.is(Op::kKernel)) {
        work_.nests.push_back({.custom = write});
      } else if (!maps_.IsEmpty(write.target)) {
        assignments.push_back(StartAssignment(write));
      }
    }
    for (size_t i = nodes_.size(); i-- > 0;) Distribute(i);
    for (size_t i = 0; i < nodes_.size(); ++i) Answer(i);
    for (auto& [formula, request] : assignments) {
      formula.value = Fold(Bitcast(request->result, formula.target.dtype().base()));
      work_.formulas.push_back(std::move(formula));
    }
  }

 private:
  bool IsLeaf(const UOp& node) {
    return node.is({Op::kAlloc, Op::kIota}) || IsPureScalar(node) || maps_.IsEmpty(node);
  }

  Request* Ask(const UOp& node, Position position, Extent* formula, int views = 0) {
    if (node.shape().empty()) position.indices.clear();
    Request* request = &storage_.emplace_back(Request{std::move(position), formula, views});
    if (request->position.gate && request->position.gate.vmax() == 0) {
      request->result = Const(node.dtype().base(), 0);
    } else {
      requests_[numbers_.at(node)].push_back(request);
    }
    return request;
  }

  UOp IndexOver(const UOp& size, UOps& ranges, AxisType type = AxisType::kLoop) {
    return ConstInt(size) == 1 ? IndexConst(0) : ranges.emplace_back(work_.ranges.New(size, type));
  }

  static UOp BufferIndex(const UOp& state, const Position& position) {
    UOp gate = position.gate;
    if (position.unchecked) gate = Conjoin(gate, InRange(position.indices[0], state.shape()[0]));
    return GatedIndex(state, position.indices, gate);
  }

  // An unchecked position is gated by each Shrink of a buffer that may end early.
  Position ToSource(const UOp& view, Position position) {
    if (position.unchecked && view.is(Op::kShrink) && BaseOf(view).is(Op::kAlloc) &&
        work_.memory.StorageOf(BaseOf(view)).extent) {
      for (size_t axis = 0; axis < view.shape().size(); ++axis) {
        const UOp inside = InRange(position.indices[axis], maps_.Size(view.shape()[axis]));
        if (inside.vmin() == 0) position.gate = Conjoin(position.gate, inside);
      }
    }
    return maps_.ToSource(view, std::move(position));
  }

  std::pair<Formula, Request*> StartAssignment(const Write& write) {
    Formula formula = {.has_layout = true};
    Position position;
    for (const UOp& size : write.target.shape()) {
      position.indices.push_back(IndexOver(maps_.Size(size), formula.ranges));
    }
    Extent* extent = &extents_.emplace_back(Extent{Iterations(formula.ranges)});
    Request* request = Ask(write.value, position, extent);
    const UOp* view = &write.target;
    for (; !view->is(Op::kAlloc); view = &view->source(0)) {
      if (view->is(kViews)) position = maps_.ToSource(*view, std::move(position));
    }
    formula.target = BufferIndex(*view, position);
    return {std::move(formula), request};
  }

  static bool CanFuse(const UOp& node, const std::vector<Request*>& requests) {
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

  // Gives a temporary its ranges, and returns the position in the tensor that they stand for.
  Position CoverRequests(const UOp& node, const std::vector<Request*>& requests,
                         const WindowSum* windows, Computation& computation) {
    const bool unchecked =
        std::ranges::any_of(requests, [](const Request* r) { return r->position.unchecked; });
    Position position;
    for (size_t axis = 0; axis < node.shape().size(); ++axis) {
      const UOp size = maps_.Size(node.shape()[axis]);
      Cover cover = {.steps = size};
      if (size.is(Op::kConst) || unchecked) {
        const int64_t end = std::max<int64_t>(size.vmax(), 1);
        int64_t last = 0;
        cover.first = end - 1;
        for (const Request* request : requests) {
          const UOp& index = request->position.indices[axis];
          cover.first = std::min(cover.first, std::clamp<int64_t>(index.vmin(), 0, end - 1));
          last = std::max(last, std::clamp<int64_t>(index.vmax(), 0, end - 1));
        }
        const int64_t count = last - cover.first + 1;
        if (windows != nullptr && windows->Stride(axis) < count) {
          cover.phases = windows->Stride(axis);
        }
        cover.steps = IndexConst(CeilDiv(count, cover.phases));
        position.unchecked |= !size.is(Op::kConst);
      }
      const UOp phase = IndexOver(IndexConst(cover.phases), computation.ranges);
      const UOp step = IndexOver(cover.steps, computation.ranges);
      position.indices.push_back(Linear(cover.first).Add(step, cover.phases).Add(phase, 1).Build());
      computation.covers.push_back(std::move(cover));
    }
    return position;
  }

  void Distribute(size_t number) {
    const UOp& node = nodes_[number];
    const std::vector<Request*>& requests = requests_[number];
    if (requests.empty() || IsLeaf(node)) return;
    if (node.is(kViews) && std::ranges::all_of(requests, [](const Request* request) {
          return request->views < kMaxViewsInARow;
        })) {
      for (Request* request : requests) {
        request->forward = Ask(node.source(0), ToSource(node, request->position), request->formula,
                               request->views + 1);
      }
      return;
    }
    Computation& computation = computations_[number];
    const std::optional<WindowSum> windows =
        node.is(Op::kReduceAxis) ? WindowSum::Match(node, maps_) : std::nullopt;
    computation.stored = !CanFuse(node, requests);
    Position position =
        computation.stored
            ? CoverRequests(node, requests, windows ? &*windows : nullptr, computation)
            : requests[0]->position;
    Extent* formula = computation.stored
                          ? &extents_.emplace_back(Extent{Iterations(computation.ranges)})
                          : requests[0]->formula;
    ++formula->ops;
    const auto ask = [&](const UOp& operand, Position at) {
      computation.operands.push_back(Ask(operand, std::move(at), formula));
    };
    if (node.is(Op::kReduceAxis)) {
      const UOp& operand = windows ? windows->windows() : ReduceValue(node);
      if (windows) {
        position = windows->Terms(position.indices, work_.ranges, computation.reduced);
      } else {
        for (const int64_t axis : ReduceAxes(node)) {
          position.indices[axis] =
              IndexOver(maps_.Size(operand.shape()[axis]), computation.reduced, AxisType::kReduce);
        }
      }
      formula->evaluations *= Iterations(computation.reduced);
      ask(operand, std::move(position));
    } else if (node.is(Op::kConcat)) {
      const int64_t axis = node.arg_as<int64_t>();
      for (const UOp& part : node.sources()) {
        const UOp size = maps_.Size(part.shape()[axis]);
        const UOp inside = InRange(position.indices[axis], size);
        computation.conditions.push_back(IndexLess(position.indices[axis], size));
        ask(part, {position.indices, inside.vmin() == 1 ? UOp() : inside, position.unchecked});
        position.indices[axis] = IndexSub(position.indices[axis], size);
      }
    } else if (node.is(kViews)) {
      ask(node.source(0), ToSource(node, std::move(position)));
    } else {
      for (const UOp& operand : node.sources()) ask(operand, position);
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
    if (MaxExtent(computation.reduced) == 0) {
      return Fold(Cast(ReduceIdentity(ReduceOp(node), node.dtype()), value.dtype()));
    }
    if (!computation.reduced.empty()) return Reduce(ReduceOp(node), value, computation.reduced);
    // A sum of one term only turns -0 into +0.
    return ReduceOp(node) == Op::kAdd && !IsViewOfSum(ReduceValue(node))
               ? Fold(value + ConstLike(value, 0))
               : value;
  }

  // The max of nothing is -inf in float32, which a type with no infinity would take for NaN.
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
    if (node.is(ops::kElementwise)) {
      absl::InlinedVector<UOp, 3> operands;
      for (const Request* operand : computation.operands) operands.push_back(operand->result);
      return Fold(node.WithSources(operands));
    }
    UOp value = computation.operands.back()->result;
    for (size_t i = computation.operands.size() - 1; i-- > 0;) {
      value = Fold(Where(computation.conditions[i], computation.operands[i]->result, value));
    }
    return value;
  }

  static UOp LoadTemporary(const UOp& state, const Computation& computation,
                           const Position& position) {
    UOps indices;
    UOp gate = position.gate;
    for (size_t axis = 0; axis < computation.covers.size(); ++axis) {
      const Cover& cover = computation.covers[axis];
      const UOp index = IndexAdd(position.indices[axis], -cover.first);
      const UOp step = IndexDiv(index, cover.phases);
      if (position.unchecked) gate = Conjoin(gate, InRange(step, cover.steps));
      if (cover.phases > 1) indices.push_back(IndexMod(index, cover.phases));
      if (ConstInt(cover.steps) != 1) indices.push_back(step);
    }
    return Fold(Load(GatedIndex(state, indices, gate)));
  }

  void Answer(size_t number) {
    const UOp& node = nodes_[number];
    const auto found = computations_.find(number);
    if (found == computations_.end()) {
      for (Request* request : requests_[number]) {
        request->result =
            request->forward ? request->forward->result : LeafAt(node, request->position);
      }
      return;
    }
    const Computation& computation = found->second;
    const UOp value = Expression(node, computation);
    if (!computation.stored) {
      for (Request* request : requests_[number]) request->result = value;
      return;
    }
    const UOp state = work_.memory.NewTemporary(value.dtype(), MaxExtent(computation.ranges));
    const Hints* hints = std::get_if<Hints>(&node.arg());
    work_.formulas.push_back({.ranges = computation.ranges,
                              .target = Index(state, computation.ranges),
                              .value = value,
                              .must_store = node.is(Op::kContiguous),
                              .hints = hints != nullptr ? *hints : Hints()});
    for (Request* request : requests_[number]) {
      request->result = AsElementOf(node, LoadTemporary(state, computation, request->position));
    }
  }

  Workspace& work_;
  IndexMaps maps_;
  UOps nodes_;
  absl::flat_hash_map<UOp, size_t> numbers_;
  std::vector<std::vector<Request*>> requests_;
  absl::flat_hash_map<size_t, Computation> computations_;
  std::deque<Request> storage_;
  std::deque<Extent> extents_;
};

}  // namespace

absl::Status Rangeify(Workspace& work) {
  Rangeifier(work).Run();
  work.writes.clear();
  return absl::OkStatus();
}

}  // namespace uopd
