#include "engine/loops/hand_written/kernel_values.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build_kernel.h"
#include "engine/ir/build_value.h"
#include "engine/ir/print.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

using Block = KernelBlock;
using Result = KernelBlock::Result;

constexpr OpSet kLaneMoves = {Op::kVectorize, Op::kGep, Op::kCat};
constexpr OpSet kNeedsPermission = {Op::kCustom, Op::kCustomi, Op::kGetaddr};
constexpr int kTileThreads = 32;

absl::Status Invalid(absl::string_view cause) { return absl::InvalidArgumentError(cause); }

UOp Slice(const UOp& vector, int first, int count) {
  if (!vector || count == vector.dtype().lanes()) return vector;
  Ints lanes(count);
  std::iota(lanes.begin(), lanes.end(), first);
  return Gep(vector, std::move(lanes));
}

// Whether all of a block's threads reach `at` together. What a register or local memory holds is
// not known.
bool IsUniform(const Block& at, const UOp& thread) {
  const auto varies = [&](const UOp& u) {
    return u == thread || u.is({Op::kDefineReg, Op::kDefineLocal, Op::kCustomi});
  };
  for (const Block* block = &at; block != nullptr; block = block->parent) {
    if (block->control && AnyNode(block->control, varies)) return false;
  }
  return true;
}

// Whether PTX's mma.sync has this tile, with these fragments.
bool IsHardwareTile(const UOp& wmma) {
  const auto& tile = wmma.arg_as<WmmaArg>();
  const bool is_narrow = tile.input == ScalarType::kFloat16 || tile.input == ScalarType::kBFloat16;
  const auto lanes = [&](size_t operand) { return wmma.source(operand).dtype().lanes(); };
  return (is_narrow || tile.input == ScalarType::kFloat32) && tile.output == ScalarType::kFloat32 &&
         tile.threads == kTileThreads && tile.m == 16 && tile.n == 8 &&
         tile.k == (is_narrow ? 16 : 8) && lanes(0) == tile.k / 2 && lanes(1) == tile.k / 4 &&
         lanes(2) == 4;
}

// The lanes of `vector` that belong to the current point of an Unroll's axes.
absl::StatusOr<UOp> PickUnrolled(const UOp& unroll, const UOp& vector, const Block& at) {
  UOp point = IndexConst(0);
  for (const AxisSize& axis : unroll.arg_as<AxisSizes>()) {
    UOPD_ASSIGN_OR_RETURN(const UOp counter, at.CounterOf(UnrolledAxis(axis)));
    point = point * axis.size + counter;
  }
  const int lanes = unroll.dtype().lanes();
  UOp picked = Slice(vector, point.vmax() * lanes, lanes);
  for (int64_t i = point.vmin(); i < point.vmax(); ++i) {
    picked = Where(Eq(point, i), Slice(vector, i * lanes, lanes), picked);
  }
  return picked;
}

absl::StatusOr<UOp> Validity(const UOp& node, UOpSpan values, UOpSpan validities, const Block& at) {
  if (node.is(Op::kUnroll)) return PickUnrolled(node, validities[0], at);
  if (node.is(kLaneMoves)) return MakeDerived(node.op(), validities, node.arg());
  if (node.is(Op::kWhere)) {
    return BothGates(validities[0], Where(values[0], validities[1], validities[2]));
  }
  UOp all = std::accumulate(validities.begin(), validities.end(), UOp(), BothGates);
  if (all.dtype().lanes() == node.dtype().lanes()) return all;
  return Invalid("cannot take an Invalid index");
}

// Detects a common mistake in writing an accumulator, which would lose all iterations but the last.
bool UpdatesAStaleRead(const UOp& index, const UOp& value, const Block& at) {
  bool crosses_loop = false;
  for (const Block* block = &at; block != nullptr; block = block->parent) {
    if (const auto read = block->reads.find(index); read != block->reads.end()) {
      return crosses_loop && AnyNode(value, [&](const UOp& u) { return u == read->second; });
    }
    crosses_loop |= block->control && block->control.is(Op::kRange);
  }
  return false;
}

}  // namespace

absl::StatusOr<Result> KernelValues::Translate(const UOp& node, Block& at) {
  if (node.is(kNeedsPermission) && !options_.allow_custom_code) {
    return Invalid("needs a daemon that was started with --allow_custom_code");
  }
  Result result;
  if (node.is(Op::kRange)) {
    UOPD_ASSIGN_OR_RETURN(result.value, at.CounterOf(node));
    return result;
  }
  const UOpSpan sources = scopes_.Sources(node);
  int epoch = 0;
  for (const UOp& source : sources) at.Use(source, epoch);
  if (node.is(Op::kBarrier) && std::ranges::any_of(scopes_.OpenRanges(node), SharesMemory)) {
    return Invalid("cannot join the iterations of a loop, which run one after another");
  }
  if (node.is({Op::kSpecial, Op::kWmma}) && grid_ == nullptr) return Invalid("needs a GPU target");
  if (node.is(kCollective) && grid_ != nullptr && !IsUniform(at, grid_->thread)) {
    return Invalid("is in a loop or an If that the threads of a block may not take together");
  }
  if (node.is(Op::kBarrier) && grid_ != nullptr)
    epoch = at.AddEffect({.kind = Statement::Kind::kBarrier});
  if (node.is({Op::kAfter, Op::kBarrier, Op::kBind, Op::kPrecast})) {
    result = at.Use(sources[0], epoch);
  } else if (node.is(Op::kSpecial)) {
    result.value = grid_->indices.at(node);
  } else if (node.is(Op::kWmma)) {
    UOPD_ASSIGN_OR_RETURN(result.value, MultiplyTiles(node, at, epoch));
  } else if (node.is(kNeedsPermission)) {
    UOPD_ASSIGN_OR_RETURN(result.value, CustomCode(node, at, epoch));
  } else if (node.dtype().is_ptr() || node.is(Op::kIndex)) {
    UOPD_ASSIGN_OR_RETURN(result.pointers, PointersOf(node, at, epoch));
  } else if (!node.is({Op::kSink, Op::kGroup, Op::kEndIf, Op::kNoop})) {
    UOPD_ASSIGN_OR_RETURN(result, Compute(node, at, epoch));
  }
  result.epoch = epoch;
  return result;
}

absl::StatusOr<Result> KernelValues::Compute(const UOp& node, Block& at, int& epoch) {
  if (node.is(Op::kInvalid)) return Result{.value = IndexConst(0), .validity = BoolConst(false)};
  if (node.is(Op::kDefineVar) && node.arg_as<VarArg>().slot < 0) return Invalid("has no slot");
  Result result;
  if (node.is(Op::kLoad)) {
    UOp otherwise;
    if (LoadAlt(node)) {
      UOPD_ASSIGN_OR_RETURN(otherwise, ValueOf(LoadAlt(node), at, epoch));
    }
    UOPD_ASSIGN_OR_RETURN(result.value,
                          Read(AccessIndex(node), node.dtype(), otherwise, at, epoch));
    return result;
  }
  if (!node.is(ops::kElementwise | kLaneMoves |
               OpSet{Op::kConst, Op::kVConst, Op::kDefineVar, Op::kReduce, Op::kUnroll})) {
    return Invalid("cannot run in a kernel");
  }
  UOps values;
  UOps validities;
  bool may_be_invalid = false;
  for (const UOp& source : node.sources()) {
    const UOp& validity = at.Use(source, epoch).validity;
    UOPD_ASSIGN_OR_RETURN(values.emplace_back(), ValueOf(source, at, epoch, true));
    const UOp everywhere = Const(dtypes::kBool.Vec(values.back().dtype().lanes()), true);
    validities.push_back(validity ? validity : everywhere);
    may_be_invalid |= validity != UOp();
  }
  if (node.is(Op::kUnroll)) {
    UOPD_ASSIGN_OR_RETURN(result.value, PickUnrolled(node, values[0], at));
  } else {
    result.value = UOp::Make(node.op(), node.dtype(), values, node.arg());
  }
  Count(result.value, at);
  if (may_be_invalid) {
    UOPD_ASSIGN_OR_RETURN(result.validity, Validity(node, values, validities, at));
  }
  return result;
}

absl::StatusOr<UOp> KernelValues::ValueOf(const UOp& node, Block& at, int& epoch,
                                          bool may_be_invalid) {
  const Result& result = at.Use(node, epoch);
  if (result.validity && !may_be_invalid) return Invalid("uses an Invalid index as a value");
  if (result.value) return result.value;
  if (result.pointers.empty() || node.dtype().base().is_void()) {
    return Invalid(absl::StrCat(Describe(node), " has no value"));
  }
  return Read(node, node.dtype().base(), {}, at, epoch);
}

absl::StatusOr<std::vector<Pointer>> KernelValues::PointersOf(const UOp& node, Block& at,
                                                              int& epoch) {
  const DType type = node.dtype();
  if (node.is(Op::kPtrCat)) {
    std::vector<Pointer> all;
    for (const UOp& part : node.sources()) {
      const std::vector<Pointer>& pointers = at.Use(part, epoch).pointers;
      all.insert(all.end(), pointers.begin(), pointers.end());
    }
    return all;
  }
  Pointer pointer = {.buffer = node, .position = IndexConst(0), .lanes = type.lanes()};
  if (node.is({Op::kDefineLocal, Op::kDefineReg, Op::kAlloc})) {
    UOPD_ASSIGN_OR_RETURN(pointer.buffer, memory_.NewBuffer(type.base(), type.ptr_size(), true));
    if (node.is(Op::kDefineLocal)) memory_.Share(pointer.buffer);
  } else if (node.is({Op::kIndex, Op::kPointerIndex, Op::kBufferView})) {
    const std::vector<Pointer>& base = at.Use(node.source(0), epoch).pointers;
    if (base.size() != 1) return Invalid("needs a single buffer");
    UOPD_ASSIGN_OR_RETURN(pointer, Move(base[0], node, at, epoch));
  } else if (!node.is({Op::kParam, Op::kBinary})) {
    return Invalid("cannot run in a kernel");
  }
  return std::vector{pointer};
}

// Applies an Index, a PointerIndex or a BufferView.
absl::StatusOr<Pointer> KernelValues::Move(Pointer pointer, const UOp& node, Block& at,
                                           int& epoch) {
  if (node.is(Op::kBufferView)) return Advance(pointer, IndexConst(node.arg_as<ViewArg>().offset));
  const UOpSpan indices = IndexIndices(node);
  int lanes = pointer.position.dtype().lanes();
  if (pointer.gate) lanes = std::max(lanes, pointer.gate.dtype().lanes());
  for (size_t i = 0; i + 1 < node.sources().size(); ++i) {
    const UOp& source = node.source(i + 1);
    UOPD_ASSIGN_OR_RETURN(UOp value, ValueOf(source, at, epoch, true));
    if (lanes > 1 && value.dtype().is_vector() && value.dtype().lanes() != lanes) {
      return Invalid("mixes vectors of different sizes");
    }
    lanes = std::max(lanes, value.dtype().lanes());
    pointer.gate = BothGates(pointer.gate, at.Use(source, epoch).validity);
    if (i == indices.size()) {
      pointer.gate = BothGates(pointer.gate, value);
      break;
    }
    for (size_t inner = i + 1; inner < indices.size(); ++inner) {
      value = value * node.source(0).shape()[inner].vmax();
    }
    pointer = Advance(pointer, value);
  }
  return pointer;
}

// One Index for each part of `address`, with the lanes that it covers.
absl::StatusOr<std::vector<std::pair<UOp, int>>> KernelValues::Locate(const UOp& address,
                                                                      DType type, Block& at,
                                                                      int& epoch) {
  const std::vector<Pointer>& pointers = at.Use(address, epoch).pointers;
  const bool always_happens = at.always_runs && !scopes_.IsOnlyUsedInAnIf(address);
  std::vector<std::pair<UOp, int>> parts;
  int total = 0;
  for (const Pointer& pointer : pointers) {
    const int lanes = pointers.size() == 1 ? type.lanes() : pointer.lanes;
    UOPD_ASSIGN_OR_RETURN(UOp index, memory_.Address(pointer, type.Vec(lanes), always_happens));
    parts.emplace_back(std::move(index), lanes);
    total += lanes;
  }
  if (total != type.lanes()) return Invalid("has other lanes than its address");
  cost_.cycles += at.runs;
  cost_.bytes += at.runs * type.bytes();
  return parts;
}

absl::StatusOr<UOp> KernelValues::Read(const UOp& address, DType type, const UOp& otherwise,
                                       Block& at, int& epoch) {
  UOPD_ASSIGN_OR_RETURN(const auto parts, Locate(address, type, at, epoch));
  UOps loads;
  bool may_change = false;
  int first = 0;
  for (const auto& [index, lanes] : parts) {
    const UOp& buffer = IndexBuffer(index);
    may_change |= buffer.is(Op::kParam) ? scopes_.MayChange(buffer) : !buffer.is(Op::kBinary);
    loads.push_back(
        Load(index, type.Vec(lanes), IndexHasGate(index) ? Slice(otherwise, first, lanes) : UOp()));
    first += lanes;
  }
  UOp value = loads.size() == 1 ? loads[0] : Cat(loads);
  if (!may_change) return value;
  return at.reads[parts[0].first] = Keep(value, at, epoch);
}

// A nest evaluates an expression afresh at each use, but a node has one value.
UOp KernelValues::Keep(const UOp& value, Block& at, int epoch) {
  const UOp kept = memory_.NewRegister(value.dtype());
  at.AddRead({.stores = {Store(kept, value)}}, epoch);
  return Load(kept);
}

absl::Status KernelValues::Write(const UOp& store, Block& at) {
  int epoch = 0;
  UOPD_ASSIGN_OR_RETURN(const UOp value, ValueOf(StoreValue(store), at, epoch));
  UOPD_ASSIGN_OR_RETURN(const auto parts, Locate(AccessIndex(store), value.dtype(), at, epoch));
  if (UpdatesAStaleRead(parts[0].first, value, at)) {
    return Invalid(
        "updates a value that is read only once, before its loop; to read it in each iteration, "
        "load from an After of the buffer and the Range");
  }
  Statement statement;
  int first = 0;
  for (const auto& [index, lanes] : parts) {
    statement.stores.push_back(Store(index, Slice(value, first, lanes)));
    first += lanes;
  }
  at.AddEffect(std::move(statement));
  return absl::OkStatus();
}

absl::StatusOr<UOp> KernelValues::MultiplyTiles(const UOp& wmma, Block& at, int& epoch) {
  if (!IsHardwareTile(wmma)) {
    return Invalid(
        "must be 16 x 8 x 16 of float16 or bfloat16, or 16 x 8 x 8 of float32, into float32, in "
        "equal fragments of 32 threads");
  }
  if (RangeEnd(grid_->thread).vmax() % kTileThreads != 0) {
    return Invalid("needs a block of whole warps, which have 32 threads");
  }
  UOps operands;
  for (const UOp& source : wmma.sources()) {
    UOPD_ASSIGN_OR_RETURN(operands.emplace_back(), ValueOf(source, at, epoch));
  }
  const UOp total = memory_.NewRegister(wmma.dtype());
  at.AddRead({.stores = {Store(total, operands[2])}}, epoch);
  for (Statement& statement :
       options_.multiply_add(grid_->thread, operands[0], operands[1], total)) {
    epoch = at.AddEffect(std::move(statement));
  }
  const auto& tile = wmma.arg_as<WmmaArg>();
  cost_.flops += at.runs * 2 * tile.m * tile.n * tile.k / kTileThreads;
  return Load(total);
}

// Null for a statement with no value.
absl::StatusOr<UOp> KernelValues::CustomCode(const UOp& node, Block& at, int& epoch) {
  UOps operands;
  for (const UOp& source : node.sources()) {
    if (source.dtype().is_void()) continue;  // It orders the statement, and is no operand.
    if (!source.dtype().is_ptr()) {
      UOPD_ASSIGN_OR_RETURN(operands.emplace_back(), ValueOf(source, at, epoch));
      continue;
    }
    const std::vector<Pointer>& pointers = at.Use(source, epoch).pointers;
    if (pointers.size() != 1 || pointers[0].position.dtype().is_vector()) {
      return Invalid("needs a single address");
    }
    const Pointer& pointer = pointers[0];
    memory_.Escape(pointer.buffer);
    UOp address = Getaddr(pointer.buffer) +
                  Cast(pointer.position * pointer.buffer.dtype().bytes(), dtypes::kUInt64);
    if (node.is(Op::kGetaddr)) return address;
    operands.push_back(UOp::Make(Op::kBitcast, source.dtype(), {address}));
  }
  const bool is_statement = node.is(Op::kCustom) || node.dtype().is_void();
  const UOp call =
      UOp::Make(is_statement ? Op::kCustom : Op::kCustomi, node.dtype(), operands, node.arg());
  if (is_statement) epoch = at.AddEffect({.stores = {call}});
  if (node.dtype().is_void()) return UOp();
  return is_statement ? Keep(call, at, epoch) : call;
}

void KernelValues::Count(const UOp& value, const Block& at) {
  if (!value.is(ops::kAlu)) return;
  cost_.cycles += at.runs * (value.is(ops::kTranscendental) ? 8 : 0.5);
  if (value.dtype().is_float()) cost_.flops += at.runs * value.dtype().lanes();
}

}  // namespace uopd
