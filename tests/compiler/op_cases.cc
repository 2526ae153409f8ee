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

// The output is on device 0, and the inputs 1, 2, 3, 4 and 10, 20, 30, 40 on devices 0 and 1.
void AddDeviceCases(std::vector<OpCase>& cases) {
  Example e;
  const UOp out = e.Input(kInt32, {0, 0, 0, 0});
  const UOp a = e.Input(kInt32, {1, 2, 3, 4}), b = e.Input(kInt32, {10, 20, 30, 40}, 0, 1);
  const auto add = [&](const UOp& effect, Ints answer) {
    e.graph = Sink({effect});
    cases.push_back({e, std::move(answer)});
  };
  const UOp both = DeviceNode("cpu:0,cpu:1"), stack = MStack({a, b});
  add(Assign(out, Copy(Copy(a, DeviceNode("cpu:1")) + b, DeviceNode("cpu"))), {11, 22, 33, 44});
  add(Assign(out, MSelect(stack * stack, 1)), {100, 400, 900, 1600});
  add(Assign(out, MSelect(Allreduce(Op::kAdd, stack, both) * stack, 1)), {110, 440, 990, 1760});
  add(Assign(out, Multi(stack, 0) + 1), {2, 3, 31, 41});
  const UOp columns = ReduceAxis(Op::kAdd, Reshape(Multi(stack, 0), {2, 2}), {0});
  add(Assign(out, MSelect(Reshape(Expand(columns, {2, 2}), {4}), 1)), {31, 42, 31, 42});
  // Each device writes only its slice.
  add(Assign(Multi(MStack({out, b}), 0), Copy(a, both) * 2), {2, 4, 0, 0});
  add(Assign(out, After(b, {Assign(Multi(stack, 0), a)})), {10, 20, 3, 4});
  const UOp i = Range(4, 0), x = Param(0, kInt32, 4);
  const UOp negate = Sink({End(Store(Index(x, {i}), 0 - Load(Index(x, {i}))), {i})});
  add(Assign(out,
             MSelect(Allreduce(Op::kAdd, After(stack, {KernelCall(negate, {stack})}), both), 0)),
      {-11, -22, -33, -44});
}

// The input is 0, 1, 2...
void AddGridCases(std::vector<OpCase>& cases) {
  constexpr int kSize = 256;
  Example e;
  Scalars counting;
  for (int i = 0; i < kSize; ++i) counting.emplace_back(i);
  const UOp out = e.Input(kInt32, Scalars(kSize, 0)), in = e.Input(kInt32, counting);
  const auto add = [&](const UOp& effect, int64_t (*answer)(int64_t)) {
    e.graph = Sink({effect});
    cases.push_back({e, {}, /*needs_gpu=*/true});
    for (int i = 0; i < kSize; ++i) cases.back().answer.push_back(answer(i));
  };
  const auto at = [](const UOp& buffer, const UOp& index) { return Load(Index(buffer, {index})); };
  const UOp block = Special(IndexConst(4), "gidx0"), thread = Special(IndexConst(64), "lidx0");
  const UOp local = DefineLocal(0, kInt32, 64), zero = IndexConst(0);

  // Each block reverses its part through local memory, by Specials and then by Ranges.
  const auto reverse = [&](const UOp& g, const UOp& l) {
    const UOp staged = Barrier(local, {Store(Index(local, {l}), at(in, g * 64 + l))});
    return Store(Index(out, {g * 64 + l}), at(staged, 63 - l));
  };
  const UOp g = Range(4, 0, AxisType::kGlobal), l = Range(64, 1, AxisType::kLocal);
  add(reverse(block, thread), [](int64_t i) { return i ^ 63; });
  add(End(reverse(g, l), {g, l}), [](int64_t i) { return i ^ 63; });

  // A tree of sums, with a Barrier in each step, whose root one thread stores.
  const UOp step = Range(6, 2), half = Shr(IndexConst(32), step);
  const UOp first = Barrier(local, {Store(Index(local, {thread}), at(in, block * 64 + thread))});
  const UOp now = After(first, {step});
  const UOp fold = Store(Index(now, {thread}, Lt(thread, half)),
                         at(now, thread) + Load(Index(now, {thread + half}, Lt(thread, half))));
  const UOp tree = End(Group({Barrier(local, {fold})}), {step});
  add(If(Eq(thread, 0), {Store(Index(out, {block}), at(After(local, {tree}), zero))}),
      [](int64_t i) { return i < 4 ? 4096 * i + 2016 : 0; });

  // Registers that are indexed at run time are still each thread's own.
  const UOp x = Special(IndexConst(8), "threadIdx.x"), y = Special(IndexConst(4), "threadIdx.y");
  const UOp own = DefineReg(0, kInt32, 3),
            point = Special(e.Variable(0, 8, 5), "blockIdx.y") * 32 + y * 8 + x;
  const UOp kept = Barrier(own, {Store(Index(own, {Mod(x, 3)}), at(in, point))});
  add(Store(Index(out, {point}), at(kept, zero) + at(kept, zero + 1) + at(kept, zero + 2)),
      [](int64_t i) { return i < 160 ? i : 0; });

  // Independent iterations share blocks, the last of which is not full.
  const UOp row = Range(15, 3, AxisType::kGlobal), column = Range(17, 4, AxisType::kGlobal);
  add(End(Store(Index(out, {row * 17 + column}), at(in, column * 15 + row)), {row, column}),
      [](int64_t i) { return i < 255 ? i % 17 * 15 + i / 17 : 0; });

  // Each of two warps takes A[m][k] = (m + 2k + warp) % 5 times B[k][n] = (3k + n) % 7, twice, in
  // the fragments of PTX's manual.
  const UOp warp = Div(thread, 32), quad = Div(Mod(thread, 32), 4), place = Mod(thread, 4);
  for (const DType type : {kFloat16, kBFloat16, kFloat32}) {
    const int packed = 4 / type.bytes();
    UOps a, b, positions;
    for (int i = 0; i < 4 * packed; ++i) {
      const UOp m = quad + i / packed % 2 * 8;
      const UOp k = place * packed + (i % packed + i / (2 * packed) * 4 * packed);
      a.push_back(Cast(Cast(Mod(m + k * 2 + warp, 5), kFloat32), type));
    }
    for (int i = 0; i < 2 * packed; ++i) {
      const UOp k = place * packed + (i % packed + i / packed * 4 * packed);
      b.push_back(Cast(Cast(Mod(k * 3 + quad, 7), kFloat32), type));
    }
    for (int i = 0; i < 4; ++i) {
      positions.push_back(warp * 128 + (quad + i / 2 * 8) * 8 + place * 2 + i % 2);
    }
    const WmmaArg tile = {16, 8, 8 * packed, 32, type.scalar(), ScalarType::kFloat32, {{9, 4}}};
    const UOp once = Wmma(Vectorize(a), Vectorize(b), Const(kFloat32.Vec(4), 1), tile);
    const UOp twice = Wmma(Vectorize(a), Vectorize(b), once, tile);
    add(Store(Index(out, {Vectorize(positions)}), Cast(twice, kInt32)),
        [](int64_t) { return int64_t{1}; });
    for (int i = 0; i < kSize; ++i) {
      for (int k = 0; k < tile.k; ++k) {
        cases.back().answer[i] +=
            int64_t{2} * ((i / 8 % 16 + 2 * k + i / 128) % 5) * ((3 * k + i % 8) % 7);
      }
    }
  }
}

}  // namespace

std::vector<OpCase> ExecutableCases() {
  std::vector<OpCase> cases;
  AddTensorCases(cases);
  AddAnsweredCases(cases);
  AddDeviceCases(cases);
  AddGridCases(cases);
  return cases;
}

}  // namespace uopd::reference
