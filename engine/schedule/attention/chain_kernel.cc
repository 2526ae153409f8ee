#include "engine/schedule/attention/chain_kernel.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/kernel_ast.h"
#include "engine/kernel/partial_buffers.h"
#include "engine/kernel/streaming/streamed_chain.h"
#include "engine/schedule/attention/masked_terms.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

// Keeps rows of a power-of-two length out of each other's cache sets.
constexpr int64_t kRowPadding = 16;
// A streamed kernel runs in parallel only across rows. With fewer than this, and rows that are much
// longer than their number, separate kernels fill a GPU better.
constexpr double kEnoughStreamedRows = 2048;
constexpr double kMostColumnsPerRow = 16;

// Stores whether any element fails `check`.
Nest CheckNest(const InputCheck& check, Workspace& work) {
  const UOps ranges = NodesOf({check.load}, Op::kRange);
  UOps reduced;
  for (const UOp& range : ranges)
    reduced.push_back(work.ranges.New(RangeEnd(range), AxisType::kReduce));
  const UOp fails = Simplifier(ranges, reduced)(Cast(check.Fails(), dtypes::kInt32));
  const UOp flag = Index(work.memory.NewTemporary(dtypes::kInt32, 1), {IndexConst(0)});
  return {{}, {Store(flag, reduced.empty() ? fails : Reduce(Op::kMax, fails, reduced))}};
}

// The ranges of a column sum in the order of its memory: the batch, the column and the feature.
UOps ColumnSumAxes(const Scores& scores, const ChainStage& stage) {
  UOps axes = Concatenated(scores.UseBy(stage.nest)->batch, {stage.inner});
  for (const UOp& range : scores.nest(stage.nest).ranges) {
    if (std::ranges::count(axes, range) == 0) axes.push_back(range);
  }
  return axes;
}

UOp ColumnSumAddress(const Scores& scores, const ChainStage& stage) {
  const UOps axes = ColumnSumAxes(scores, stage);
  return Flatten(axes, MaxExtents(axes));
}

class KernelBuilder {
 public:
  KernelBuilder(const Scores& scores, const Chain& chain)
      : scores_(scores),
        chain_(chain),
        last_reader_(chain.stages.size()),
        kernel_{.row = chain.block,
                .has_blocks = true,
                .serial_blocks = chain.HasColumnSum() ? chain.blocks_along : 1} {
    for (size_t i = 0; i < chain.stages.size(); ++i) {
      last_reader_[i] = i;
      for (const auto& [load, source] : chain.stages[i].sources) last_reader_[source] = i;
    }
  }

  // Narrows the inner side to the unmasked terms and one masked term on each end, unless one of
  // `flags` is set.
  void SkipMaskedTerms(const UnmaskedTerms& terms, UOpSpan flags) {
    const UOp& size = RangeEnd(chain_.stages[0].inner);
    // Keeps vectors, or a streamed block's tiles, whole and aligned.
    const int64_t unit = size.vmax() < 256 ? 4 : is_streamed() ? 64 : 32;
    const UOp all = IndexDiv(IndexAdd(size, unit - 1), unit);
    UOp end = all;
    if (terms.end)
      end = IndexMin(IndexMax(IndexDiv(IndexAdd(terms.end, unit), unit), IndexConst(1)), all);
    UOp begin = IndexConst(0);
    if (terms.begin)
      begin =
          IndexMax(IndexMin(IndexDiv(IndexAdd(terms.begin, -1), unit), IndexAdd(end, -1)), begin);
    UOp must_keep = BoolConst(false);
    for (const UOp& flag : flags) {
      must_keep = Fold(must_keep | Lt(0, Load(Index(ParamFor(flag), {IndexConst(0)}))));
    }
    begin = Fold(Where(must_keep, IndexConst(0), begin));
    end = Fold(Where(must_keep, all, end));
    inner_first_ = IndexMul(begin, unit);
    inner_count_ = IndexMul(IndexSub(end, begin), unit);
    if (ConstInt(IndexMod(size, unit)) != 0)
      inner_count_ = IndexMin(inner_count_, IndexSub(size, inner_first_));
  }

  // `sums` is the state that a column sum adds to.
  void AddStage(size_t position, bool is_wanted, const UOp& sums) {
    const ChainStage& stage = chain_.stages[position];
    const Nest& nest = scores_.nest(stage.nest);
    const UOp& store = nest.stores[0];
    Loops loops = Open(stage, nest);
    const UOp value = Value(stage, loops);
    Local& local = locals_.emplace_back();
    if (stage.is_column_sum) {
      const UOp target = Index(ParamFor(sums), {loops.values(ColumnSumAddress(scores_, stage))});
      kernel_.nests.push_back({loops.ranges, {Store(target, Load(target) + value)}});
      written_.push_back(sums);
    } else if (stage.is_member && last_reader_[position] == position &&
               !value.reaches(Op::kReduce)) {
      // Nothing here reads it, so it goes straight to its place.
      const UOp target = External(store, loops);
      SortByStride(loops.ranges, IndexIndices(target)[0]);
      kernel_.nests.push_back({loops.ranges, {Store(target, value)}});
      written_.push_back(BufferOf(store));
    } else {
      local.extents = MaxExtents(loops.ranges);
      if (!stage.is_member)
        local.extents.back() = RoundUp(local.extents.back(), kRowPadding) + kRowPadding;
      local.axes = loops.axes;
      const UOp address = Flatten(loops.ranges, local.extents);
      local.buffer = BufferFor(position, value, address);
      const UOp index = Index(local.buffer, {address});
      kernel_.nests.push_back({loops.ranges, {Store(index, value)}});
      if (is_wanted) {
        kernel_.nests.push_back({loops.ranges, {Store(External(store, loops), Load(index))}});
        written_.push_back(BufferOf(store));
      }
    }
    for (size_t i = 0; i <= position; ++i) {
      if (last_reader_[i] == position && locals_[i].buffer &&
          (i == position || locals_[i].buffer != local.buffer)) {
        free_.push_back(locals_[i].buffer);
      }
    }
  }

  Nest Finish() && {
    UOps arguments;
    for (const UOp& state : states_)
      arguments.push_back(BufferView(state, state.dtype().ptr_size(), 0));
    return {.custom = {Group(written_), KernelCall(ToAst(kernel_), arguments)},
            .is_scheduled = true};
  }

  const FusedKernel& kernel() const { return kernel_; }

 private:
  bool is_streamed() const { return scores_.policy().streamed_block_rows > 0; }

  // A stage's loops within the kernel.
  struct Loops {
    UOps axes;    // The nest's ranges that have a loop, in the order of its local results.
    UOps ranges;  // Their loops.
    UOps reduced;
    Simplifier values;  // Of the nest's ranges.
  };

  // A stage's results for the running block.
  struct Local {
    UOp buffer;
    UOps axes;
    Ints extents;
  };

  // The first index that a stage covers of one of its nest's ranges, and how many.
  std::pair<UOp, UOp> Span(const ChainStage& stage, const UOp& range) const {
    if (range == stage.blocked) return {chain_.first, chain_.count};
    if (range == stage.inner && inner_count_) return {inner_first_, inner_count_};
    const auto window = stage.windows.find(range);
    if (window == stage.windows.end()) return {IndexConst(0), RangeEnd(range)};
    return {window->second.first, IndexConst(window->second.length)};
  }

  static int64_t Stride(const ChainStage& stage, const UOp& range) {
    const auto window = stage.windows.find(range);
    return window != stage.windows.end() ? window->second.stride : 1;
  }

  Loops Open(const ChainStage& stage, const Nest& nest) {
    UOps order = nest.ranges;
    SortByStride(order, AddressOf(nest.stores[0]));
    // Scores run along the inner side, and a member's results along whatever it does not block.
    std::erase(order, stage.blocked);
    if (stage.is_column_sum) {
      order = ColumnSumAxes(scores_, stage);
    } else if (stage.is_member) {
      order.insert(order.begin(), stage.blocked);
    } else {
      std::erase(order, stage.inner);
      order.insert(order.end(), {stage.blocked, stage.inner});
    }
    Loops loops;
    for (const UOp& range : Concatenated(order, ReducedRanges(nest))) {
      const auto [first, count] = Span(stage, range);
      if (stage.windows.contains(range) && ConstInt(count) == 1) {
        loops.values.Replace(range, first);
        continue;
      }
      const UOp loop = ranges_.New(count, RangeType(range));
      loops.values.Replace(range, IndexAdd(first, IndexMul(loop, Stride(stage, range))));
      if (RangeType(range) == AxisType::kReduce) {
        loops.reduced.push_back(loop);
      } else {
        loops.axes.push_back(range);
        loops.ranges.push_back(loop);
      }
    }
    return loops;
  }

  // Every buffer is partial: a block at a ragged edge has ranges whose bounds reach past the end.
  UOp ParamFor(const UOp& state) {
    const auto slot = static_cast<int32_t>(std::ranges::find(states_, state) - states_.begin());
    if (std::cmp_equal(slot, states_.size())) states_.push_back(state);
    return AsPartial(Param(slot, state.dtype().base(), state.dtype().ptr_size()));
  }

  UOp External(const UOp& access, Loops& loops) {
    return GatedIndex(ParamFor(BufferOf(access)), {loops.values(AddressOf(access))},
                      loops.values(IndexGate(AccessIndex(access))));
  }

  UOp LoadLocal(const UOp& load, size_t source, Loops& loops) const {
    const ChainStage& stage = chain_.stages[source];
    const Local& local = locals_[source];
    const UOps& axes = scores_.Axes(stage.nest);
    const UOps indices = scores_.IndicesOf(load);
    UOps offsets;
    for (const UOp& axis : local.axes) {
      const UOp& index = indices[std::ranges::find(axes, axis) - axes.begin()];
      const UOp offset = IndexSub(loops.values(index), Span(stage, axis).first);
      offsets.push_back(IndexDiv(offset, Stride(stage, axis)));
    }
    return Fold(Load(GatedIndex(local.buffer, {Flatten(offsets, local.extents)},
                                loops.values(IndexGate(AccessIndex(load))))));
  }

  // What the stage stores, at a point of its loops.
  UOp Value(const ChainStage& stage, Loops& loops) {
    const Nest& nest = scores_.nest(stage.nest);
    for (const UOp& load : LoadsOf(nest)) {
      const auto source = stage.sources.find(load);
      loops.values.Replace(load, source != stage.sources.end()
                                     ? LoadLocal(load, source->second, loops)
                                     : Fold(Load(External(load, loops))));
    }
    if (const UOp reduction = ReductionOf(nest)) {
      const UOp term = loops.values(ReduceValue(reduction));
      loops.values.Replace(reduction, Reduce(ReduceOp(reduction), term, loops.reduced));
    }
    return loops.values(StoreValue(nest.stores[0]));
  }

  // Memory for a stage's results. It overwrites an operand that it is the last to read, if it reads
  // each element only where it stores it. Otherwise it takes a buffer that is free, or a new one.
  UOp BufferFor(size_t position, const UOp& value, const UOp& address) {
    int64_t size = 1;
    for (const int64_t extent : locals_[position].extents) size *= extent;
    const auto fits = [&](const UOp& buffer) {
      return buffer && buffer.dtype().base() == value.dtype() && buffer.dtype().ptr_size() == size;
    };
    const UOps loads = NodesOf({value}, Op::kLoad);
    for (size_t i = 0; i < position && !value.reaches(Op::kReduce); ++i) {
      const UOp& buffer = locals_[i].buffer;
      const auto is_elsewhere = [&](const UOp& load) {
        return BufferOf(load) == buffer && AddressOf(load) != address;
      };
      if (last_reader_[i] == position && fits(buffer) && std::ranges::none_of(loads, is_elsewhere))
        return buffer;
    }
    if (const auto found = std::ranges::find_if(free_, fits); found != free_.end()) {
      UOp buffer = *found;
      free_.erase(found);
      return buffer;
    }
    return DefineLocal(slots_++, value.dtype(), size);
  }

  const Scores& scores_;
  const Chain& chain_;
  std::vector<size_t> last_reader_;  // Of each stage's results; itself if there is none.
  UOp inner_first_;
  UOp inner_count_;  // Null if no terms are skipped.
  RangeFactory ranges_{1};
  FusedKernel kernel_;
  std::vector<Local> locals_;  // By stage.
  UOps free_;
  int32_t slots_ = 0;
  UOps states_;  // By the slot of their Param.
  UOps written_;
};

// Builds the kernel with stand-ins for the states that it would add.
std::optional<StreamedChain> AsStreamed(const Scores& scores, const Chain& chain) {
  KernelBuilder builder(scores, chain);
  if (const UnmaskedTerms terms = FindUnmaskedTerms(scores, chain); terms.begin || terms.end) {
    builder.SkipMaskedTerms(terms, UOps(terms.checks.size(), Alloc(0, dtypes::kInt32, 1)));
  }
  for (size_t i = 0; i < chain.stages.size(); ++i) {
    const ChainStage& stage = chain.stages[i];
    builder.AddStage(i, stage.is_member, BufferOf(scores.nest(stage.nest).stores[0]));
  }
  return StreamedChain::Of(builder.kernel());
}

// Adds the nests that clear a column sum and copy it out, and returns the state between them.
UOp SurroundColumnSum(const Scores& scores, const ChainStage& stage, Memory& memory,
                      std::vector<Nest>& nests) {
  const Nest& nest = scores.nest(stage.nest);
  const UOp& store = nest.stores[0];
  const DType type = StoreValue(store).dtype();
  const UOp zeros = memory.NewTemporary(type, MaxExtent(nest.ranges));
  UOp sums = memory.NewState(memory.StorageId(zeros), 2);
  const UOp address = ColumnSumAddress(scores, stage);
  nests.push_back({ColumnSumAxes(scores, stage), {Store(Index(zeros, {address}), Const(type, 0))}});
  nests.push_back({nest.ranges, {Store(AccessIndex(store), Load(Index(sums, {address})))}});
  return sums;
}

}  // namespace

bool CanStream(const Scores& scores, const Chain& chain) {
  return AsStreamed(scores, chain).has_value();
}

bool SuitsEmitter(const Scores& scores, const Chain& chain) {
  const SchedulePolicy& policy = scores.policy();
  if (policy.streamed_block_rows == 0 && !chain.HasColumnSum()) return true;
  const std::optional<StreamedChain> streamed = AsStreamed(scores, chain);
  if (!streamed) return false;
  if (chain.HasColumnSum()) {
    return !streamed->rounds_products &&
           std::ranges::all_of(streamed->passes[0].scores, [&](const StreamedChain::Scores& each) {
             return each.of_row.dtype().bytes() >= policy.column_sums_from_bytes;
           });
  }
  const double rows = Iterations({streamed->block, streamed->row});
  return rows >= kEnoughStreamedRows || Iterations({streamed->column}) <= kMostColumnsPerRow * rows;
}

std::vector<Nest> ChainToNests(const Scores& scores, const Chain& chain, const UOpSet& wanted,
                               Workspace& work) {
  std::vector<Nest> nests;
  KernelBuilder builder(scores, chain);
  if (const UnmaskedTerms terms = FindUnmaskedTerms(scores, chain); terms.begin || terms.end) {
    UOps flags;
    for (const InputCheck& check : terms.checks) {
      flags.push_back(BufferOf(nests.emplace_back(CheckNest(check, work)).stores[0]));
    }
    builder.SkipMaskedTerms(terms, flags);
  }
  for (size_t i = 0; i < chain.stages.size(); ++i) {
    const ChainStage& stage = chain.stages[i];
    builder.AddStage(
        i, stage.is_member && wanted.contains(BufferOf(scores.nest(stage.nest).stores[0])),
        stage.is_column_sum ? SurroundColumnSum(scores, stage, work.memory, nests) : UOp());
  }
  nests.push_back(std::move(builder).Finish());
  return nests;
}

}  // namespace uopd
