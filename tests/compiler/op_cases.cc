#include "tests/compiler/op_cases.h"

#include <utility>

#include "engine/ir/build.h"
#include "engine/ir/shape.h"

namespace uopd::reference {
namespace {

using namespace dtypes;

OpCase Interpreted(Example example, const UOp& value) {
  const UOp out = example.Output(value.dtype().base(), *MaxElementCount(value.shape()));
  example.graph = Sink({Assign(Reshape(out, value.shape()), value)});
  return {std::move(example)};
}

void AddTensorCases(std::vector<OpCase>& cases) {
  for (Op op : ops::kAlu.ToList()) {
    DType type = (ops::kIntOnly | ops::kBitwise).contains(op) ? kInt32 : kFloat32;
    if (op == Op::kThreefry) type = kUInt64;
    Example e;
    UOps operands = {e.Input(type, {2.5, 0.25, 7, 12}), e.Input(type, {2.5, 3, 5, 1})};
    operands.resize(InfoOf(op).min_sources, operands[0]);
    if (op == Op::kWhere) operands[0] = e.Input(kBool, {true, false, false, true});
    cases.push_back(Interpreted(e, Alu(op, operands)));
  }
  Example e;
  const UOp buffer = e.Input(kInt32, {1, 2, 3, 4, 5, 6});
  const UOp x = Reshape(buffer, {2, 3});
  const UOp scratch = Alloc(0, kInt32, 6);
  const UOp length = e.Variable(1, 5, 3);
  for (const UOp& value : {
           Bitcast(Cast(x, kFloat32), kUInt8),
           Pad(Shrink(Flip(Permute(x, {1, 0}), {1, 0}), {1, 0}, {2, 2}), {0, 1}, {3, 4}),
           Expand(ReduceAxis(Op::kMul, x, {0}), {4, 3}),
           Concat({BufferView(buffer, 2, 3), Iota(3, kInt32), BinaryData(kInt32, "abcd")}, 0),
           Contiguous(Detach(Precast(ContiguousBackward(x * x))), {{"lanes", 2}}),
           Copy(x, DeviceNode("cpu")),
           After(scratch, {Group({Noop(), Assign(scratch, buffer * 2)})}),
           Call(Param(0, kInt32, 6) - Param(1, kInt32, 6), {x * x, buffer}),
           ReduceAxis(Op::kAdd, Shrink(buffer, {1}, {length}), {0}),
       }) {
    cases.push_back(Interpreted(e, value));
  }
}

// Each has the output 0, 0, 0, 0 and the input 10, 20, 30, 40.
void AddAnsweredCases(std::vector<OpCase>& cases) {
  Example e;
  const UOp out = e.Input(kInt32, {0, 0, 0, 0});
  const UOp in = e.Input(kInt32, {10, 20, 30, 40});
  const auto add = [&](const UOp& effect, Ints answer) {
    e.graph = Sink({effect});
    cases.push_back({e, std::move(answer)});
  };
  const UOp zero = IndexConst(0);
  const UOp i = Range(4, 0);
  const UOp k = Range(4, 1, AxisType::kReduce);
  const auto at = [](const UOp& buffer, const UOp& index) { return Load(Index(buffer, {index})); };
  const auto fill = [&](const UOp& value) { return End(Store(Index(out, {i}), value), {i}); };
  const UOp vector = Load(Index(in, {zero}), kInt32.Vec(4));
  const auto put = [&](const UOp& lanes) { return Store(Index(out, {zero}), lanes); };

  add(Call(Sink({Assign(Refparam(0, kInt32, 4), Param(1, kInt32, 4) + 1)}), {out, in}),
      {11, 21, 31, 41});
  add(Assign(BufferWithId(5, kInt32, 4), Iota(4, kInt32)), {0, 1, 2, 3});
  add(fill(at(in, 3 - i)), {40, 30, 20, 10});
  add(KernelCall(Sink({End(Store(Index(in, {i}), at(out, i) * 2), {i})}), {in, out}),
      {20, 40, 60, 80});
  add(End(EndIf(If(Lt(i, 2), {Store(Index(out, {i}), at(in, i))})), {i}), {10, 20, 0, 0});
  add(fill(Load(Index(in, {i + 1}, Lt(i, 3)), kInt32, Const(kInt32, -1))), {20, 30, 40, -1});
  add(fill(at(in, ValidIndex(i - 1, Lt(0, i)))), {0, 10, 20, 30});
  add(fill(Reduce(Op::kAdd, at(in, k), {k}) + at(in, i)), {110, 120, 130, 140});
  add(fill(Scan(Op::kAdd, at(in, i), i)), {10, 30, 60, 100});
  add(fill(at(Bufferize(at(in, k) + 1, {k}, AddrSpace::kLocal), 3 - i)), {41, 31, 21, 11});

  const UOp total = DefineReg(0, kInt32, 1);
  const UOp running = After(total, {Store(Index(total, {zero}), Const(kInt32, 5)), k});
  const UOp loop = End(Store(Index(running, {zero}), at(running, zero) + at(in, k)), {k});
  add(put(at(After(total, {loop}), zero)), {105, 0, 0, 0});

  const UOp local = DefineLocal(0, kInt32, 4);
  const UOp staged = End(Store(Index(local, {k}), at(in, k)), {k});
  add(fill(at(Barrier(local, {staged}), 3 - i)), {40, 30, 20, 10});

  const UOp outer = Range(4, 2, AxisType::kOuter);
  add(End(Store(Index(out, {outer}), at(in, outer) + 1), {outer}), {11, 21, 31, 41});
  add(End(KernelCall(Sink({Store(Index(out, {outer}), at(in, outer) + 2)}), {out, in}), {outer}),
      {12, 22, 32, 42});
  // Two kernels take turns: out[0] += in[outer], then out[outer] *= 2.
  const UOp first = KernelCall(Sink({put(at(out, zero) + at(in, outer))}), {out, in});
  const UOp doubling = Sink({Store(Index(out, {outer}), at(out, outer) * 2)});
  add(End(KernelCall(doubling, {After(out, {first})}), {outer}), {110, 0, 0, 0});

  add(put(Cat({Gep(vector, {3, 0}), Vectorize({Gep(vector, {1}), Const(kInt32, 7)})}) +
          VConst(kInt32, {1, 2, 3, 4})),
      {41, 12, 23, 11});
  add(put(Contract(Unroll(vector, {{7, 2}, {8, 2}}) + 1, {{8, 2}, {7, 2}})), {11, 31, 21, 41});
  add(put(at(PointerIndex(in, IndexConst(2)), IndexConst(1))), {40, 0, 0, 0});
  add(put(Load(PtrCat({Index(in, {IndexConst(3)}), Index(in, {zero})}))), {40, 10, 0, 0});

  add(fill(Customi({at(in, i)}, "mul i32 {0}, 3", kInt32)), {30, 60, 90, 120});
  add(Custom({Getaddr(out)}, "%p = inttoptr i64 {0} to ptr\nstore i32 9, ptr %p", kVoid),
      {9, 0, 0, 0});

  e.variables = {3};
  add(Assign(Shrink(out, {0}, {Bind(DefineVar("n", 1, 4), 3)}), Const(kInt32, 8)), {8, 8, 8, 0});
}

}  // namespace

std::vector<OpCase> ExecutableCases() {
  std::vector<OpCase> cases;
  AddTensorCases(cases);
  AddAnsweredCases(cases);
  return cases;
}

UOps OtherDeviceGraphs() {
  const UOp out = Param(0, kFloat32, 4), x = Param(1, kFloat32, 4);
  const UOp lanes = Load(Index(x, {IndexConst(0)}), kFloat32.Vec(4));
  const WmmaArg tile = {2, 2, 2, 1, ScalarType::kFloat32, ScalarType::kFloat32, {{0, 4}}};
  return {
      Sink({Store(Index(out, {Special(IndexConst(4), "gidx0")}), Const(kFloat32, 1))}),
      Sink({Store(Index(out, {IndexConst(0)}), Wmma(lanes, lanes, lanes, tile))}),
      Sink({Assign(out, MSelect(MStack({x, x * x}), 1))}),
      Sink({Assign(out, Allreduce(Op::kAdd, Multi(x, 0), DeviceNode("cuda")))}),
  };
}

}  // namespace uopd::reference
