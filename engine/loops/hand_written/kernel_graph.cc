#include "engine/loops/hand_written/kernel_graph.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build_kernel.h"
#include "engine/ir/build_value.h"
#include "engine/ir/print.h"
#include "engine/ir/range_scope.h"
#include "engine/loops/hand_written/kernel_block.h"
#include "engine/loops/hand_written/kernel_grid.h"
#include "engine/loops/hand_written/kernel_memory.h"
#include "engine/loops/hand_written/kernel_scopes.h"
#include "engine/loops/hand_written/kernel_values.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

using Block = KernelBlock;
using Result = KernelBlock::Result;

constexpr int kDeepestBlock = 100;
constexpr int64_t kMostSteps = 1 << 22;
constexpr int64_t kMostUnrolledIterations = 64;
constexpr int64_t kTasksInABlock = 128;

absl::Status Invalid(absl::string_view cause) { return absl::InvalidArgumentError(cause); }

// Sums are kept wider than their terms, because a loop adds them strictly in order.
DType AccumulatorType(const UOp& reduce) {
  const DType type = reduce.dtype();
  return type.is_float() && ReduceOp(reduce) == Op::kAdd ? dtypes::kFloat64.Vec(type.lanes())
                                                         : type;
}

int64_t Saturated(double count) { return static_cast<int64_t>(std::min(count, 0x1p60)); }

// Translates nodes on demand, each into the outermost block that binds all its open Ranges, once
// for every such block. The work waits on a stack of steps, so a deep graph needs no deep
// recursion.
class Structurer {
 public:
  Structurer(const UOp& sink, const KernelGraphOptions& options, const KernelGrid* grid)
      : sink_(sink),
        on_gpu_(options.multiply_add != nullptr),
        grid_(grid),
        scopes_(sink, grid != nullptr),
        memory_(grid != nullptr ? grid->thread : UOp()),
        values_(scopes_, memory_, options, grid) {}

  absl::StatusOr<LoopNest> Run() {
    const UOps& outer = scopes_.OpenRanges(sink_);
    for (const UOp& range : outer) {
      if (!IsKernelBoundary(RangeType(range))) return Blame(range, Invalid("is never ended"));
    }
    Block& root = blocks_.emplace_back();
    if (grid_ != nullptr) {
      root.runs =
          static_cast<double>(RangeEnd(grid_->task).vmax() * RangeEnd(grid_->thread).vmax());
      root.always_runs = !grid_->exists;
    }
    Next({Repeat(sink_, outer, &root, [this](Block* body) { Next({List(sink_, body)}); })});
    for (int64_t count = 0; !steps_.empty(); ++count) {
      if (count > kMostSteps) return Invalid("the kernel is too large once it is unrolled");
      const Step step = std::move(steps_.back());
      steps_.pop_back();
      UOPD_RETURN_IF_ERROR(Blame(step.node, step.run()));
    }

    LoopNest nest = {.name = "kernel", .body = root.TakeStatements()};
    FindTasks(nest);
    nest.task_cost =
        Saturated(values_.cost().cycles / static_cast<double>(RangeEnd(nest.task).vmax()));
    nest.flops = Saturated(values_.cost().flops);
    nest.bytes_accessed = Saturated(values_.cost().bytes);
    return nest;
  }

 private:
  struct Step {
    UOp node;  // What an error is about.
    std::function<absl::Status()> run;
  };
  using Body = std::function<void(Block*)>;

  static absl::Status Blame(const UOp& node, const absl::Status& status) {
    return status.ok() ? status : Invalid(absl::StrCat(Describe(node), ": ", status.message()));
  }

  void FindTasks(LoopNest& nest) const {
    nest.task = grid_ != nullptr ? grid_->task : Range(1, -1, AxisType::kThread);
    if (grid_ != nullptr) {
      nest.thread = grid_->thread;
    } else if (nest.body.size() == 1 && IsTaskLoop(nest.body[0]) && !sink_.reaches(Op::kAlloc)) {
      nest.task = nest.body[0].control;
      nest.body = std::exchange(nest.body[0].body, {});
    }
    // Several iterations share a GPU block only if their storage fits in registers.
    if (on_gpu_ && grid_ == nullptr)
      SpreadTaskLoops(nest, memory_.FitsRegisters() ? kTasksInABlock : 1);
    memory_.Finish(nest.body);
    if (grid_ == nullptr || !grid_->exists) return;
    nest.body = {
        {.kind = Statement::Kind::kIf, .control = grid_->exists, .body = std::move(nest.body)}};
  }

  // Schedules `steps` to run in order, before any that are already waiting.
  void Next(std::vector<Step> steps) {
    std::move(steps.rbegin(), steps.rend(), std::back_inserter(steps_));
  }

  Step Need(const UOp& node, Block* from) {
    return {node, [=, this] { return Visit(node, from, /*is_listed=*/false); }};
  }

  // An effect that a Sink, a Group, an End or an If lists belongs to that body.
  Step List(const UOp& node, Block* body) {
    return {node, [=, this] { return Visit(node, body, /*is_listed=*/true); }};
  }

  absl::Status Visit(const UOp& node, Block* from, bool is_listed) {
    std::vector<Block*> path = {from};
    const auto binds = [&](const UOp& range) { return path.back()->Binds(range); };
    while (!path.back()->results.contains(node.id())) {
      if (path.back()->parent != nullptr && std::ranges::none_of(scopes_.OpenRanges(node), binds)) {
        path.push_back(path.back()->parent);
        continue;
      }
      if (is_listed) return Start(node, from);
      const auto holds_every_use = [&](const Block* block) {
        return block->origin.is(Op::kIf) && scopes_.IsOnlyUsedIn(node, block->origin);
      };
      while (path.size() > 1 && !node.is(Op::kScan) && holds_every_use(path[path.size() - 2])) {
        path.pop_back();
      }
      const UOp& branch = scopes_.ListingIf(node);
      if (branch && node.dtype().is_void() && !scopes_.IsOnlyUsedIn(node, branch)) {
        return Invalid("is in the body of an If, so what follows it must depend on that If");
      }
      return Start(
          node, branch && node.dtype().is_void() ? BodyOf(branch, from, path.back()) : path.back());
    }
    return absl::OkStatus();
  }

  static Block* BodyOf(const UOp& branch, Block* from, Block* otherwise) {
    for (Block* block = from; block != otherwise; block = block->parent) {
      if (block->origin == branch) return block;
    }
    return otherwise;
  }

  absl::Status Start(const UOp& node, Block* at) {
    if (node.is(Op::kScan)) return StartScan(node, at);
    if (node.is(Op::kBufferize)) return StartBufferize(node, at);
    if (node.is(Op::kReduce) && !ReduceRanges(node).empty()) {
      StartReduce(node, ReduceRanges(node), at);
    } else if (node.is(Op::kContract)) {
      StartContract(node, at);
    } else if (node.is(Op::kIf)) {
      StartIf(node, at);
    } else if (node.is({Op::kStore, Op::kEnd})) {
      StartLoops(node, at);
    } else {
      const bool lists = node.is({Op::kSink, Op::kGroup, Op::kEndIf});
      std::vector<Step> steps;
      for (const UOp& source : node.is(Op::kRange) ? UOpSpan() : scopes_.Sources(node)) {
        steps.push_back(lists ? List(source, at) : Need(source, at));
      }
      steps.push_back({node, [=, this]() -> absl::Status {
                         UOPD_ASSIGN_OR_RETURN(Result result, values_.Translate(node, *at));
                         at->results[node.id()] = std::move(result);
                         return absl::OkStatus();
                       }});
      Next(std::move(steps));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Block*> Open(Block* parent, const UOp& origin, const UOp& control,
                              const UOp& counter, int epoch) {
    if (parent->depth >= kDeepestBlock) return Invalid("loops and Ifs are nested too deeply");
    const bool is_loop = control.is(Op::kRange);
    const double runs = is_loop ? static_cast<double>(control.vmax()) + 1 : 1;
    return &blocks_.emplace_back(Block{
        .parent = parent,
        .depth = parent->depth + 1,
        .origin = origin,
        .control = control,
        .counter = counter,
        .runs = std::min(parent->runs * runs, 0x1p60),
        .always_runs = parent->always_runs && (is_loop ? RangeEnd(control) : control).vmin() > 0,
        .epoch_in_parent = epoch});
  }

  // Closes `block`, and makes the result of `owner` in the parent wait for it.
  Step Close(const UOp& owner, Block* block, const std::shared_ptr<int>& epoch) {
    return {owner, [=] {
              *epoch = std::max(*epoch, block->Close());
              return absl::OkStatus();
            }};
  }

  // Calls `body` inside loops over `ranges`, the first outermost; once for each iteration of those
  // that are unrolled. Afterwards `epoch` is that of the loops in `at`. With `end`, the one loop
  // stops there instead.
  Step Repeat(const UOp& owner, UOpSpan ranges, Block* at, const Body& body,
              const std::shared_ptr<int>& epoch = std::make_shared<int>(0), const UOp& end = {}) {
    const auto open_all = [=, this, ranges = UOps(ranges.begin(), ranges.end())]() -> absl::Status {
      const UOp& range = ranges[0];
      UOp limit = end ? end : RangeEnd(range);
      if (!end && !limit.is(Op::kConst)) {
        UOPD_ASSIGN_OR_RETURN(limit, values_.ValueOf(limit, *at, *epoch));
      }
      std::vector<Step> steps;
      for (const UOp& counter : Counters(range, limit)) {
        const UOp control = counter.is(Op::kRange) ? counter : BoolConst(true);
        UOPD_ASSIGN_OR_RETURN(Block * block, Open(at, range, control, counter, *epoch));
        steps.push_back(Repeat(owner, UOpSpan(ranges).subspan(1), block, body));
        steps.push_back({owner, [=] {
                           block->epoch_in_parent = std::max(block->epoch_in_parent, *epoch);
                           return absl::OkStatus();
                         }});
        steps.push_back(Close(owner, block, epoch));
      }
      Next(std::move(steps));
      return absl::OkStatus();
    };
    const UOp limit = ranges.empty() ? UOp() : RangeEnd(ranges[0]);
    return {owner, [=, this] {
              if (!limit) {
                body(at);
              } else if (end || limit.is(Op::kConst)) {
                return open_all();
              } else {
                Next({Need(limit, at), {owner, open_all}});
              }
              return absl::OkStatus();
            }};
  }

  // One new Range, or a constant for each iteration.
  UOps Counters(const UOp& range, const UOp& end) {
    const AxisType type = RangeType(range);
    const bool asks = type == AxisType::kUpcast || type == AxisType::kUnroll;
    if (ConstInt(end) && (IsUnrolledAxis(range) ? end.vmax() <= DType::kMaxLanes
                                                : asks && end.vmax() <= kMostUnrolledIterations)) {
      UOps counters;
      for (int64_t i = 0; i < end.vmax(); ++i) counters.push_back(IndexConst(i));
      return counters;
    }
    const bool is_parallel = type == AxisType::kThread || type == AxisType::kGlobal;
    return {Range(end, ranges_++, is_parallel ? AxisType::kThread : AxisType::kLoop)};
  }

  // Gives `node` its result once its loops are done.
  Step Record(const UOp& node, Block* at, const std::shared_ptr<int>& epoch, Result result = {}) {
    return {node, [=, result = std::move(result)] {
              (at->results[node.id()] = result).epoch = *epoch;
              return absl::OkStatus();
            }};
  }

  // Gives an effect the epoch of whatever its block did last.
  static Step RecordEffect(const UOp& node, Block* at) {
    return {node, [=] {
              at->results[node.id()].epoch = at->effects;
              return absl::OkStatus();
            }};
  }

  void StartLoops(const UOp& node, Block* at) {
    UOps ranges(EndedRanges(node).begin(), EndedRanges(node).end());
    for (const UOp& axis : scopes_.ImplicitAxes(node)) {
      if (!at->CounterOf(axis).ok()) ranges.push_back(axis);
    }
    const auto body = [=, this](Block* block) {
      if (node.is(Op::kEnd)) return Next({List(EndEffect(node), block)});
      Next({Need(AccessIndex(node), block),
            Need(StoreValue(node), block),
            {node, [=, this] { return values_.Write(node, *block); }}});
    };
    Next({Repeat(node, ranges, at, body), RecordEffect(node, at)});
  }

  void StartIf(const UOp& node, Block* at) {
    const auto open = [=, this]() -> absl::Status {
      const auto epoch = std::make_shared<int>(0);
      UOPD_ASSIGN_OR_RETURN(const UOp condition, values_.ValueOf(IfCondition(node), *at, *epoch));
      UOPD_ASSIGN_OR_RETURN(Block * block, Open(at, node, condition, {}, *epoch));
      std::vector<Step> steps;
      for (const UOp& effect : IfBody(node)) steps.push_back(List(effect, block));
      steps.push_back(Close(node, block, epoch));
      Next(std::move(steps));
      return absl::OkStatus();
    };
    Next({Need(IfCondition(node), at), {node, open}, RecordEffect(node, at)});
  }

  // A body that hands `consume` the value of `source` in each iteration.
  Body WithValue(const UOp& owner, const UOp& source,
                 const std::function<absl::Status(const UOp&, Block&, int)>& consume) {
    return [=, this](Block* block) {
      Next({Need(source, block), {owner, [=, this]() -> absl::Status {
                                    int epoch = 0;
                                    UOPD_ASSIGN_OR_RETURN(const UOp value,
                                                          values_.ValueOf(source, *block, epoch));
                                    return consume(value, *block, epoch);
                                  }}});
    };
  }

  // A register in `block` that starts as the identity of a Reduce or a Scan.
  UOp NewAccumulator(const UOp& node, Block& block) {
    const DType type = AccumulatorType(node);
    UOp sum = memory_.NewRegister(type);
    block.AddRead({.stores = {Store(sum, ReduceIdentity(ReduceOp(node), type))}}, 0);
    return sum;
  }

  void Accumulate(const UOp& node, const UOp& sum, const UOp& value, Block& block, int epoch) {
    const UOp total = Alu(ReduceOp(node), {Load(sum), Cast(value, AccumulatorType(node))});
    values_.Count(total, block);
    block.AddRead({.stores = {Store(sum, total)}}, epoch);
  }

  void StartReduce(const UOp& node, UOpSpan ranges, Block* at, const UOp& end = {}) {
    const UOp sum = NewAccumulator(node, *at);
    const auto epoch = std::make_shared<int>(0);
    const auto add = [=, this](const UOp& value, Block& block, int ready) {
      Accumulate(node, sum, value, block, ready);
      return absl::OkStatus();
    };
    Next({Repeat(node, ranges, at, WithValue(node, ReduceValue(node), add), epoch, end),
          Record(node, at, epoch, {.value = Cast(Load(sum), node.dtype())})});
  }

  // In the Range's own loop a Scan is a running total. Anywhere else it starts over each time.
  absl::Status StartScan(const UOp& node, Block* at) {
    const UOp& range = node.source(1);
    if (!at->Binds(range) || !at->control.is(Op::kRange)) {
      UOPD_ASSIGN_OR_RETURN(const UOp counter, at->CounterOf(range));
      StartReduce(node, {range}, at, counter + 1);
      return absl::OkStatus();
    }
    const UOp sum = NewAccumulator(node, *at->parent);
    WithValue(node, ReduceValue(node), [=, this](const UOp& value, Block& block, int epoch) {
      Accumulate(node, sum, value, block, epoch);
      block.results[node.id()] = {.value = Cast(Load(sum), node.dtype()), .epoch = epoch};
      return absl::OkStatus();
    })(at);
    return absl::OkStatus();
  }

  absl::Status StartBufferize(const UOp& node, Block* at) {
    const UOpSpan ranges = EndedRanges(node);
    if (ranges.empty()) return Invalid("needs a Range");
    const bool is_ragged = !std::ranges::all_of(
        ranges, [](const UOp& range) { return RangeEnd(range).is(Op::kConst); });
    UOPD_ASSIGN_OR_RETURN(const UOp buffer, memory_.NewBuffer(node.dtype().base(),
                                                              node.dtype().ptr_size(), is_ragged));
    const Pointer start = {.buffer = buffer, .position = IndexConst(0)};
    const auto keep = [=, this](const UOp& value, Block& block, int epoch) -> absl::Status {
      UOp position = IndexConst(0);
      for (const UOp& range : ranges) {
        UOPD_ASSIGN_OR_RETURN(const UOp counter, block.CounterOf(range));
        position = position * RangeEnd(range).vmax() + counter;
      }
      UOPD_ASSIGN_OR_RETURN(const UOp index,
                            memory_.Address(Advance(start, position), value.dtype(), false));
      block.AddRead({.stores = {Store(index, value)}}, epoch);
      return absl::OkStatus();
    };
    const auto epoch = std::make_shared<int>(0);
    Next({Repeat(node, ranges, at, WithValue(node, node.source(0), keep), epoch),
          Record(node, at, epoch, {.pointers = {start}})});
    return absl::OkStatus();
  }

  void StartContract(const UOp& node, Block* at) {
    UOps axes;
    for (const AxisSize& axis : node.arg_as<AxisSizes>()) axes.push_back(UnrolledAxis(axis));
    const auto parts = std::make_shared<UOps>();
    const auto epoch = std::make_shared<int>(0);
    const auto collect = [=](const UOp& value, Block& block, int ready) {
      if (&block == at) *epoch = ready;
      parts->push_back(value);
      return absl::OkStatus();
    };
    Next({Repeat(node, axes, at, WithValue(node, node.source(0), collect), epoch),
          {node, [=] {
             at->results[node.id()] = {.value = Cat(*parts), .epoch = *epoch};
             return absl::OkStatus();
           }}});
  }

  const UOp sink_;
  const bool on_gpu_;
  const KernelGrid* const grid_;
  const KernelScopes scopes_;
  KernelMemory memory_;
  KernelValues values_;
  std::deque<Block> blocks_;
  std::vector<Step> steps_;
  int64_t ranges_ = 1 << 16;  // Past those of KernelGraphOptions::multiply_add.
};

}  // namespace

absl::StatusOr<LoopNest> LoopNestFromKernelGraph(const UOp& sink,
                                                 const KernelGraphOptions& options) {
  if (!sink.is(Op::kSink)) return Invalid("a kernel's root must be a Sink");
  if (options.multiply_add == nullptr || !NeedsGrid(sink))
    return Structurer(sink, options, nullptr).Run();
  UOPD_ASSIGN_OR_RETURN(const KernelGrid grid, PlanGrid(sink));
  return Structurer(grid.sink, options, &grid).Run();
}

}  // namespace uopd
