#include "engine/loops/linearize/linearize.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"
#include "engine/loops/intrinsic.h"
#include "engine/loops/linearize/accesses.h"
#include "engine/loops/linearize/kernel_writer.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

using Kind = Instruction::Kind;

constexpr OpSet kComputed =
    ops::kElementwise | OpSet{Op::kConst, Op::kVConst,  Op::kVectorize, Op::kGep,
                              Op::kCat,   Op::kGetaddr, Op::kWmma,      Op::kCustomi};

class Linearizer {
 public:
  absl::StatusOr<LinearKernel> Run(const LoopNest& nest) && {
    BodySummary summary;
    UOPD_RETURN_IF_ERROR(Summarize(nest.body, summary));
    is_gpu_ = static_cast<bool>(nest.thread);
    if (is_gpu_) {
      for (const auto& [kind, range] :
           {std::pair{Kind::kTaskBegin, nest.task}, {Kind::kThread, nest.thread}}) {
        ranges_[range.id()] = writer_.Share({.kind = kind, .dtype = range.dtype(), .node = range});
      }
      UOPD_RETURN_IF_ERROR(Statements(nest.body));
    } else if (nest.task.vmax() == 0) {
      ranges_[nest.task.id()] = Zero(nest.task.dtype());
      UOPD_RETURN_IF_ERROR(Statements(nest.body));
    } else {
      summary.registers.clear();  // No task may depend on the one before it.
      UOPD_RETURN_IF_ERROR(RepeatBody(
          nest.task, writer_.Share({.kind = Kind::kTaskBegin, .dtype = dtypes::kIndex}),
          writer_.Share({.kind = Kind::kTaskEnd, .dtype = dtypes::kIndex}), nest.body, summary));
    }
    LinearKernel kernel = {.instructions = std::move(writer_).Finish(), .streamed = nest.streamed};
    const int64_t alignment = is_gpu_ ? 16 : 64;
    for (auto& [slot, bytes_then_offset] : locals_) {
      const int64_t bytes = std::exchange(bytes_then_offset, kernel.scratch_bytes);
      kernel.scratch_bytes += (bytes + alignment - 1) & -alignment;
    }
    for (Instruction& instruction : kernel.instructions) {
      if (instruction.kind == Kind::kScratch)
        instruction.immediate = locals_[instruction.immediate];
    }
    return kernel;
  }

 private:
  struct Loop {
    int depth = 0;
    bool steps_addresses = false;
    ValueId start = kNoValue;
    ValueId counter = kNoValue;
    bool counter_is_used = false;
    std::map<int64_t, ValueId> inductions;  // By step.
  };

  // The state of some memory. Loads from it may not rise above `depth`, where it was last written.
  struct Version {
    int number = 0;
    int depth = 0;
  };

  struct Known {
    ValueId value = kNoValue;
    int statement = 0;
  };

  absl::Status Statements(const std::vector<Statement>& body) {
    for (const Statement& statement : body) {
      ++statement_;
      if (statement.kind == Statement::Kind::kStore) {
        UOPD_RETURN_IF_ERROR(Stores(statement.stores));
        continue;
      }
      if (statement.kind == Statement::Kind::kCopy) {
        UOPD_RETURN_IF_ERROR(Copies(statement.stores));
        continue;
      }
      if (statement.kind == Statement::Kind::kBarrier) {
        if (is_gpu_)
          writer_.Append({.kind = Kind::kBarrier, .immediate = statement.pending_copies});
        Clobber(kAllMemory);
        continue;
      }
      BodySummary summary;
      UOPD_RETURN_IF_ERROR(Summarize(statement.body, summary));
      UOPD_RETURN_IF_ERROR(statement.kind == Statement::Kind::kLoop
                               ? LoopStatement(statement, summary)
                               : IfStatement(statement, summary));
    }
    return absl::OkStatus();
  }

  absl::Status IfStatement(const Statement& branch, const BodySummary& summary) {
    if (branch.control.dtype() != dtypes::kBool)
      return Malformed(branch.control, "is no condition");
    if (branch.control.vmax() == 0) return absl::OkStatus();
    if (branch.control.vmin() == 1) return Statements(branch.body);
    UOPD_ASSIGN_OR_RETURN(const ValueId condition, Evaluate(branch.control));
    return Conditionally(condition, summary, [&] { return Statements(branch.body); });
  }

  absl::Status LoopStatement(const Statement& loop, const BodySummary& summary) {
    const UOp& range = loop.control;
    if (!range.is(Op::kRange) || ranges_.contains(range.id())) {
      return Malformed(range, "cannot start a loop here");
    }
    const UOp& end = RangeEnd(range);
    if (end.vmax() <= 0) return absl::OkStatus();
    UOPD_ASSIGN_OR_RETURN(ValueId limit, Evaluate(end));
    limit = Convert(limit, dtypes::kIndex);
    const ValueId zero = Zero(dtypes::kIndex);
    const auto run = [&] {
      if (end.vmax() > 1) return RepeatBody(range, zero, limit, loop.body, summary);
      ranges_[range.id()] = Zero(range.dtype());
      absl::Status status = Statements(loop.body);
      ranges_.erase(range.id());
      return status;
    };
    if (end.vmin() > 0) return run();
    return Conditionally(Compute(Op::kCmplt, dtypes::kBool, {zero, limit}), summary, run);
  }

  template <typename Body>
  absl::Status Conditionally(ValueId condition, const BodySummary& summary, const Body& body) {
    std::vector<ValueId> before;
    before.reserve(summary.registers.size());
    for (const Register& reg : summary.registers) before.push_back(Read(reg));
    writer_.Open({.kind = Kind::kIf, .operands = {condition}});
    UOPD_RETURN_IF_ERROR(body());
    writer_.Close({.kind = Kind::kEndIf});
    for (size_t i = 0; i < before.size(); ++i) {
      const ValueId value = Read(summary.registers[i]);
      if (value == before[i]) continue;
      registers_[summary.registers[i]] = writer_.Append(
          {.kind = Kind::kMerge, .dtype = writer_.at(value).dtype, .operands = {before[i], value}});
    }
    for (const AliasClass& memory : summary.memory) Clobber(memory);
    return absl::OkStatus();
  }

  // Writes a loop that runs at least once: `start` must be less than `end`.
  absl::Status RepeatBody(const UOp& range, ValueId start, ValueId end,
                          const std::vector<Statement>& body, const BodySummary& summary) {
    writer_.Open({.kind = Kind::kLoop});
    const int depth = writer_.depth();
    loops_.push_back(
        {.depth = depth, .steps_addresses = !is_gpu_ && !summary.has_loop, .start = start});
    loops_.back().counter = Induction(loops_.back(), 1);
    writer_.at(loops_.back().counter).node = range;
    ranges_[range.id()] = Convert(loops_.back().counter, range.dtype());
    std::vector<ValueId> carries;
    for (const Register& reg : summary.registers) {
      carries.push_back(writer_.AddToLoopHead(
          {.kind = Kind::kCarry, .dtype = reg.first.dtype().base(), .operands = {Read(reg)}},
          depth));
      registers_[reg] = carries.back();
    }
    for (const AliasClass& memory : summary.memory) Clobber(memory);

    UOPD_RETURN_IF_ERROR(Statements(body));

    const int64_t step = StepToTest(loops_.back(), RangeEnd(range).vmax());
    writer_.Close(
        {.kind = Kind::kEndLoop, .operands = {loops_.back().inductions[step], Times(end, step)}});
    loops_.pop_back();
    ranges_.erase(range.id());
    for (size_t i = 0; i < carries.size(); ++i) {
      ValueId& value = registers_[summary.registers[i]];
      writer_.at(carries[i]).operands.push_back(value);
      value = writer_.Append(
          {.kind = Kind::kExit, .dtype = writer_.at(value).dtype, .operands = {value}});
    }
    for (const AliasClass& memory : summary.memory) Clobber(memory);
    return absl::OkStatus();
  }

  // The step of the induction variable that the loop's exit tests. Testing an address's offset
  // saves a counter, if nothing else needs one.
  static int64_t StepToTest(const Loop& loop, int64_t most_iterations) {
    const int64_t step = loop.inductions.rbegin()->first;
    int64_t limit = 0;
    return loop.counter_is_used || __builtin_mul_overflow(step, most_iterations, &limit) ? 1 : step;
  }

  absl::Status Stores(const UOps& stores) {
    std::vector<Instruction> writes;
    for (const UOp& store : stores) {
      for (const UOp& operand : Operands(store)) UOPD_RETURN_IF_ERROR(Evaluate(operand).status());
      if (store.is(Op::kCustom)) {
        writes.push_back(Computation(store));
      } else if (IsRegisterAccess(store)) {
        writes.push_back({.operands = {Use(StoreValue(store))}});
      } else {
        writes.push_back(Access(store));
      }
    }
    for (size_t i = 0; i < stores.size(); ++i) {
      const UOp& store = stores[i];
      if (store.is(Op::kCustom)) {
        customs_[store.id()] = writer_.Append(std::move(writes[i]));
        Clobber(kAllMemory);
      } else if (IsRegisterAccess(store)) {
        registers_[RegisterOf(store)] = writes[i].operands[0];
      } else {
        writer_.Append(std::move(writes[i]));
        if (!IsPrefetch(store)) Clobber(AliasClassOf(IndexBuffer(AccessIndex(store))));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Copies(const UOps& stores) {
    if (!is_gpu_ || !std::ranges::all_of(stores, IsPlainCopy)) return Stores(stores);
    for (const UOp& store : stores) {
      const UOp& load = StoreValue(store);
      absl::InlinedVector<ValueId, 4> operands;
      for (const UOp& access : {store, load}) {
        for (const UOp& operand : Operands(access)) {
          if (operand != load) UOPD_RETURN_IF_ERROR(Evaluate(operand).status());
        }
        const UOp& index = AccessIndex(access);
        const ValueId address = Address(index);
        const ValueId bytes = Constant(IndexConst(static_cast<int64_t>(OffsetOf(index).constant)));
        operands.push_back(writer_.Append({.kind = Kind::kOffset, .operands = {address, bytes}}));
      }
      operands.push_back(Use(IndexGate(AccessIndex(load))));
      writer_.Append({.kind = Kind::kCopy, .dtype = load.dtype(), .operands = operands});
      Clobber(AliasClassOf(IndexBuffer(AccessIndex(store))));
    }
    return absl::OkStatus();
  }

  void Clobber(const AliasClass& memory) {
    versions_[memory] = {.number = ++last_version_, .depth = writer_.depth()};
  }

  ValueId Read(const Register& reg) {
    const auto found = registers_.find(reg);
    return found != registers_.end() ? found->second : Zero(reg.first.dtype().base());
  }

  absl::StatusOr<ValueId> Evaluate(const UOp& root) {
    std::vector<std::pair<UOp, bool>> pending = {{root, false}};
    while (!pending.empty()) {
      const auto [node, has_operands] = std::move(pending.back());
      pending.pop_back();
      if (has_operands) {
        const ValueId value = Emit(node);
        known_[node.id()] = {.value = value, .statement = statement_};
      } else if (Find(node) == kNoValue) {
        if (node.is(Op::kLoad)) {
          UOPD_RETURN_IF_ERROR(CheckAccess(node));
        } else if (!node.is(kComputed | kMemory | Op::kDefineVar)) {
          return Malformed(node, "has no value here");
        }
        pending.emplace_back(node, true);
        const auto operands = Operands(node);
        for (size_t i = operands.size(); i > 0; --i) {
          if (i == 1 || operands[i - 1] != operands[i - 2]) {
            pending.emplace_back(operands[i - 1], false);
          }
        }
      }
    }
    return Find(root);
  }

  // The value already computed for `node`; kNoValue if there is none, or it is out of date.
  ValueId Find(const UOp& node) const {
    if (node.is({Op::kRange, Op::kCustom})) {
      const auto& values = node.is(Op::kRange) ? ranges_ : customs_;
      const auto found = values.find(node.id());
      return found != values.end() && writer_.IsVisible(found->second) ? found->second : kNoValue;
    }
    const auto found = known_.find(node.id());
    if (found == known_.end() || !writer_.IsVisible(found->second.value)) return kNoValue;
    const bool is_stale =
        found->second.statement != statement_ && node.reaches({Op::kLoad, Op::kCustom});
    return is_stale ? kNoValue : found->second.value;
  }

  ValueId Use(const UOp& node) { return node ? Use(Find(node)) : kNoValue; }

  ValueId Use(ValueId value) {
    if (Loop* loop = LoopCountedBy(value)) loop->counter_is_used = true;
    return value;
  }

  Loop* LoopCountedBy(ValueId value) {
    if (writer_.at(value).kind != Kind::kInduction) return nullptr;
    const auto found = std::ranges::find(loops_, value, &Loop::counter);
    return found != loops_.end() ? &*found : nullptr;
  }

  // The nodes whose values make this one's, in the order in which to compute them.
  absl::InlinedVector<UOp, 6> Operands(const UOp& node) {
    if (LoadsMatrices(node)) return Operands(node.source(0));
    if (node.is(Op::kGep) && node.source(0).is(Op::kCat)) {
      const UOpSpan parts = node.source(0).sources();
      if (parts.size() == 2 && parts[0].dtype() == parts[1].dtype()) return {parts[0], parts[1]};
    }
    if (!node.is({Op::kLoad, Op::kStore})) return {node.sources().begin(), node.sources().end()};
    absl::InlinedVector<UOp, 6> operands;
    if (HasValue(node)) operands.push_back(node.source(1));
    if (IsRegisterAccess(node)) return operands;
    const UOp& index = AccessIndex(node);
    operands.push_back(IndexBuffer(index));
    if (IndexHasGate(index)) operands.push_back(IndexGate(index));
    if (IndexIndices(index)[0].dtype().is_vector()) {
      operands.push_back(IndexIndices(index)[0]);
    } else {
      for (const auto& [term, stride] : OffsetOf(index).terms) operands.push_back(term);
    }
    return operands;
  }

  const ByteOffset& OffsetOf(const UOp& index) {
    const auto [entry, is_new] = offsets_.try_emplace(index.id());
    if (is_new) entry->second = SplitIndex(IndexIndices(index)[0], index.dtype().bytes());
    return entry->second;
  }

  ValueId Emit(const UOp& node) {
    const DType type = node.dtype();
    if (LoadsMatrices(node)) {
      return LoadFromMemory(node.source(0), IntrinsicOf(node) == Intrinsic::kMatrices
                                                ? Kind::kLoadMatrices
                                                : Kind::kLoadTransposedMatrices);
    }
    switch (node.op()) {
      case Op::kParam:
        return writer_.Share(
            {.kind = Kind::kParameter, .immediate = ParamSlot(node), .node = node});
      case Op::kDefineLocal: {
        int64_t& bytes = locals_[ParamSlot(node)];
        bytes = std::max(bytes, type.ptr_size() * type.bytes());
        return writer_.Share({.kind = Kind::kScratch, .immediate = ParamSlot(node)});
      }
      case Op::kBinary:
        return writer_.Share({.kind = Kind::kData, .node = node});
      case Op::kDefineVar:
        return writer_.Share({.kind = Kind::kVariable,
                              .dtype = type,
                              .immediate = node.arg_as<VarArg>().slot,
                              .node = node});
      case Op::kLoad:
        return IsRegisterAccess(node) ? Read(RegisterOf(node)) : LoadFromMemory(node);
      default:
        return writer_.Share(Computation(node));
    }
  }

  Instruction Computation(const UOp& node) {
    Instruction instruction = {.op = node.op(), .dtype = node.dtype(), .node = node};
    for (const UOp& operand : Operands(node)) instruction.operands.push_back(Use(operand));
    return instruction;
  }

  ValueId LoadFromMemory(const UOp& load, Kind kind = Kind::kLoad) {
    const Version own = versions_[AliasClassOf(IndexBuffer(AccessIndex(load)))];
    const Version all = versions_[kAllMemory];
    const int least_depth =
        std::max({own.depth, all.depth, StaysInBounds(load) ? 0 : writer_.InnermostIf()});
    Instruction instruction = Access(load);
    instruction.kind = kind;
    return writer_.Share(std::move(instruction), least_depth, std::max(own.number, all.number));
  }

  Instruction Access(const UOp& access) {
    const UOp& index = AccessIndex(access);
    const UOp& position = IndexIndices(index)[0];
    const bool gathers = position.dtype().is_vector();
    return {.kind = access.is(Op::kLoad) ? Kind::kLoad : Kind::kStore,
            .dtype = AccessType(access),
            .operands = {gathers ? Find(IndexBuffer(index)) : Address(index),
                         gathers ? Use(position) : kNoValue, Use(IndexGate(index)),
                         HasValue(access) ? Use(access.source(1)) : kNoValue},
            .immediate = gathers ? 0 : static_cast<int64_t>(OffsetOf(index).constant),
            .node = index};
  }

  // The address of `index`, without its constant offset. Outer loops' terms are added first, so
  // that their sum is hoisted.
  ValueId Address(const UOp& index) {
    std::map<std::pair<int, ValueId>, uint64_t> strides;
    for (const auto& [term, stride] : OffsetOf(index).terms) {
      const ValueId value = Find(term);
      strides[{writer_.DepthOf(value), value}] += stride;
    }
    ValueId address = Find(IndexBuffer(index));
    for (const auto& [place, wrapped_stride] : strides) {
      const ValueId term = place.second;
      const auto stride = static_cast<int64_t>(wrapped_stride);
      if (stride == 0 || term == Zero(dtypes::kIndex)) continue;
      Loop* loop = LoopCountedBy(term);
      const ValueId bytes = loop != nullptr && loop->steps_addresses && stride != 1
                                ? Induction(*loop, stride)
                                : Times(Convert(Use(term), dtypes::kIndex), stride);
      address = writer_.Share({.kind = Kind::kOffset, .operands = {address, bytes}});
    }
    return address;
  }

  // The loop's counter times `step`.
  ValueId Induction(Loop& loop, int64_t step) {
    const auto [entry, is_new] = loop.inductions.try_emplace(step);
    if (is_new) {
      entry->second = writer_.AddToLoopHead({.kind = Kind::kInduction,
                                             .dtype = dtypes::kIndex,
                                             .operands = {Times(loop.start, step)},
                                             .immediate = step},
                                            loop.depth);
    }
    return entry->second;
  }

  ValueId Compute(Op op, DType type, absl::InlinedVector<ValueId, 4> operands) {
    return writer_.Share({.op = op, .dtype = type, .operands = std::move(operands)});
  }

  ValueId Constant(const UOp& node) {
    return writer_.Share({.op = Op::kConst, .dtype = node.dtype(), .node = node});
  }

  ValueId Zero(DType type) { return Constant(Const(type, 0)); }

  ValueId Times(ValueId value, int64_t factor) {
    if (factor == 1) return value;
    return Compute(Op::kMul, dtypes::kIndex, {value, Constant(IndexConst(factor))});
  }

  ValueId Convert(ValueId value, DType type) {
    return writer_.at(value).dtype == type ? value : Compute(Op::kCast, type, {Use(value)});
  }

  KernelWriter writer_;
  std::vector<Loop> loops_;
  bool is_gpu_ = false;
  int statement_ = 0;
  int last_version_ = 0;
  absl::flat_hash_map<const void*, Known> known_;
  absl::flat_hash_map<const void*, ValueId> ranges_;
  absl::flat_hash_map<const void*, ValueId> customs_;
  absl::node_hash_map<const void*, ByteOffset> offsets_;
  absl::flat_hash_map<Register, ValueId> registers_;
  absl::flat_hash_map<AliasClass, Version> versions_;
  std::map<int64_t, int64_t> locals_;  // Bytes, by slot.
};

}  // namespace

absl::StatusOr<LinearKernel> Linearize(const LoopNest& nest) { return Linearizer().Run(nest); }

}  // namespace uopd
