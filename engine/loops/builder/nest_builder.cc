#include "engine/loops/builder/nest_builder.h"

#include <algorithm>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

constexpr int32_t kFirstNumber = 1000;

}  // namespace

NestBuilder::NestBuilder() : ranges_(kFirstNumber), next_slot_(kFirstNumber) {}

UOps NestBuilder::Tasks(const Ints& grid) {
  int64_t count = 1;
  for (const int64_t extent : grid) count *= extent;
  nest_.task = ranges_.New(count, AxisType::kThread);
  return Unflatten(count == 1 ? IndexConst(0) : nest_.task, grid);
}

UOp NestBuilder::Threads(int count) { return nest_.thread = ranges_.New(count, AxisType::kLocal); }

void NestBuilder::Barrier(int pending_copies) {
  nest_.body.push_back({.kind = Statement::Kind::kBarrier, .pending_copies = pending_copies});
}

void NestBuilder::InBatch(UOpSpan ranges, UOpSpan place,
                          absl::FunctionRef<void(const LoopBindings&)> body) {
  LoopBindings bindings;
  UOp exists = BoolConst(true);
  for (size_t i = 0; i < ranges.size(); ++i) {
    bindings = bindings.With(ranges[i], place[i]);
    exists = Conjoin(exists, IndexLess(place[i], RangeEnd(ranges[i])));
  }
  If(exists, [&] { body(bindings); });
}

void NestBuilder::Nested(Statement::Kind kind, const UOp& control, absl::FunctionRef<void()> body) {
  std::vector<Statement> outer = std::exchange(nest_.body, {});
  body();
  if (!nest_.body.empty()) {
    outer.push_back({.kind = kind, .control = control, .body = std::move(nest_.body)});
  }
  nest_.body = std::move(outer);
}

void NestBuilder::Loop(const UOp& extent, LoopBody body) {
  if (extent.vmax() <= 1) {
    If(IndexLess(IndexConst(0), extent), [&] { body(IndexConst(0)); });
    return;
  }
  const UOp range = ranges_.New(extent);
  Nested(Statement::Kind::kLoop, range, [&] { body(range); });
}

void NestBuilder::Loops(UOpSpan ranges, const LoopBindings& bindings,
                        absl::FunctionRef<void(const LoopBindings&)> body) {
  if (ranges.empty()) {
    body(bindings);
    return;
  }
  Loop(RangeEnd(ranges[0]),
       [&](const UOp& index) { Loops(ranges.subspan(1), bindings.With(ranges[0], index), body); });
}

void NestBuilder::If(const UOp& condition, absl::FunctionRef<void()> body) {
  if (condition.vmin() == 1) {
    body();
  } else if (condition.vmax() == 1) {
    Nested(Statement::Kind::kIf, condition, body);
  }
}

void NestBuilder::VectorLoop(const UOp& size, const UOp& begin, int64_t length, int lanes,
                             VectorBody body) {
  const UOp whole = IndexDiv(size, lanes);
  Loop(IndexMin(IndexConst(length / lanes), IndexSub(whole, IndexDiv(begin, lanes))),
       [&](const UOp& vector) {
         const Lanes full = NewLanes(lanes);
         body(LanePosition(IndexAdd(begin, IndexMul(vector, lanes)), full), full);
       });
  const UOp tail = IndexMul(whole, lanes);
  const UOp rest = IndexMod(size, lanes);
  const UOp has_tail = Conjoin(IndexLess(IndexConst(0), rest), IndexLess(IndexConst(0), size));
  If(Conjoin(has_tail, InRange(IndexSub(tail, begin), IndexConst(length))), [&] {
    Lanes part = NewLanes(static_cast<int>(ConstInt(rest).value_or(lanes)));
    if (!ConstInt(rest)) part.gate = IndexLess(part.lane, rest);
    body(LanePosition(tail, part), part);
  });
}

void NestBuilder::Emit(UOps stores, Statement::Kind kind) {
  if (!stores.empty()) nest_.body.push_back({.kind = kind, .stores = std::move(stores)});
}

void NestBuilder::EmitStores(UOps stores, Vectorizer vectorizer) {
  for (UOp& store : stores) store = vectorizer.Store(store);
  Emit(std::move(stores));
}

Lanes NestBuilder::NewLanes(int count) {
  return {count == 1 ? UOp() : ranges_.New(count, AxisType::kUpcast)};
}

UOp NestBuilder::NewLocal(DType element, int64_t size) {
  return DefineLocal(next_slot_++, element, size);
}

UOp NestBuilder::NewRegister(DType type) {
  return Index(DefineReg(next_slot_++, type, 1), {IndexConst(0)});
}

UOps NestBuilder::ClearedRegisters(DType type, int count) {
  UOps registers;
  UOps clears;
  for (int i = 0; i < count; ++i)
    clears.push_back(Store(registers.emplace_back(NewRegister(type)), Const(type, 0)));
  Emit(std::move(clears));
  return registers;
}

UOp NestBuilder::Keep(const UOp& value) {
  const UOp kept = NewRegister(value.dtype());
  Emit({Store(kept, value)});
  return Load(kept);
}

LoopNest NestBuilder::Finish() && { return std::move(nest_); }

UOp LanePosition(const UOp& first, const Lanes& lanes) {
  return lanes.lane ? IndexAdd(first, lanes.lane) : first;
}

UOp Clamped(const UOp& position, const Axis& axis, int64_t multiple) {
  return axis.IsMultipleOf(multiple) ? position : IndexMin(position, IndexAdd(axis.size(), -1));
}

UOp PartCount(const UOp& size, int64_t length) {
  return IndexDiv(IndexAdd(size, length - 1), length);
}

UOp PartLength(const UOp& size, const UOp& part, int64_t length) {
  return IndexMin(IndexConst(length), IndexSub(size, IndexMul(part, length)));
}

}  // namespace uopd
