#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "engine/backends/backend.h"
#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "engine/loops/to_instructions.h"
#include "engine/loops/verify/linear_kernel.h"
#include "engine/loops/verify/loop_nest.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

using dtypes::kFloat32;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;
using Kind = Instruction::Kind;

UOp In(const UOp& position, const UOp& gate = {}) {
  return Index(Param(1, kFloat32, 30), {position}, gate);
}
UOp Out(const UOp& position) { return Index(Param(0, kFloat32, 32), {position}); }

Statement Do(const UOp& store) { return {.stores = {store}}; }
Statement For(const UOp& range, std::vector<Statement> body) {
  return {.kind = Statement::Kind::kLoop, .control = range, .body = std::move(body)};
}
Statement When(const UOp& condition, std::vector<Statement> body) {
  return {.kind = Statement::Kind::kIf, .control = condition, .body = std::move(body)};
}
LoopNest NestOf(std::vector<Statement> body) {
  return {.name = "k", .task = Range(1, 100, AxisType::kThread), .body = std::move(body)};
}

std::string Verdict(std::vector<Statement> body) {
  return ToInstructions(NestOf(std::move(body)), {}, /*verify=*/true).status().ToString();
}

auto IsFault(const std::string& start, const std::string& problem) {
  return AllOf(StartsWith("INTERNAL: " + start), HasSubstr(problem));
}

TEST(LoopVerifiers, RunInEveryBackEndUnlessTheyAreTurnedOff) {
  const UOp i = Range(32, 0);
  const LoopNest nest = NestOf({For(i, {Do(Store(Out(i), Load(In(i))))})});
  for (const Backend* backend : AllBackends()) {
    const Target target = backend->Targets()[0];
    EXPECT_THAT(backend->Generate(nest, {target}).status().ToString(),
                IsFault("after lower: Index", "is out of bounds at 31, of 30 elements"));
    EXPECT_EQ(backend->Describe(nest, {.target = target, .verify = false}).status(),
              absl::OkStatus());
  }
}

TEST(LoopVerifiers, AcceptAnAccessOnlyIfItsGateOrAnIfKeepsItInBounds) {
  const UOp i = Range(32, 0);
  EXPECT_EQ(Verdict({For(i, {Do(Store(Out(i), Load(In(i, Lt(i, 30)))))})}), "OK");
  EXPECT_EQ(Verdict({For(i, {When(Lt(i, 30), {Do(Store(Out(i), Load(In(i))))})})}), "OK");
  EXPECT_THAT(Verdict({For(i, {Do(Store(Out(i), Load(In(i, Lt(1, i)))))})}),
              HasSubstr("out of bounds"));

  const UOp j = Range(8, 1);
  EXPECT_THAT(Verdict({For(j, {Do(Store(Out(j * 4), Load(In(j * 4), kFloat32.Vec(4))))})}),
              HasSubstr("out of bounds at 28 + 2"));
  const UOp key = Load(Index(Param(2, dtypes::kIndex, 8), {j}));
  EXPECT_THAT(Verdict({For(j, {Do(Store(Out(j), Load(In(key, Lt(key, 30)))))})}),
              HasSubstr("out of bounds at -1"));
}

TEST(LoopVerifiers, CatchAMalformedNest) {
  const UOp i = Range(8, 0);
  const UOp x = Load(In(i));
  EXPECT_THAT(Verdict({For(i, {}), Do(Store(Out(i), x))}),
              IsFault("after lower: Range", "is used outside its loop"));
  EXPECT_THAT(Verdict({For(i, {For(i, {})})}), IsFault("after lower: Range", "is inside itself"));
  EXPECT_THAT(Verdict({Do(Store(Out(IndexConst(0)), Reduce(Op::kAdd, x, {i})))}),
              IsFault("after lower: Reduce", "has a loop of its own"));
  EXPECT_THAT(Verdict({For(i, {Do(Store(Out(i), Cast(x, dtypes::kFloat64)))})}),
              IsFault("after lower: Store", "cannot access"));
  EXPECT_THAT(Verdict({For(i, {Do(Store(Out(i), Detach(x)))})}),
              IsFault("after lower: Detach", "is not allowed"));
}

TEST(LoopVerifiers, CatchWhatDecomposingShouldHaveExpanded) {
  const UOp i = Range(8, 0);
  const UOp x = Load(In(i));
  const auto storing = [&](const UOp& value) {
    return NestOf({For(i, {Do(Store(Out(i), value))})});
  };
  const UOp narrow = Cast(x, dtypes::kBFloat16);
  for (const UOp& value : {Alu(Op::kExp2, {x}), Max(x, x * x), Cast(narrow * narrow, kFloat32),
                           Cast(Div(i - 4, 3), kFloat32)}) {
    EXPECT_THAT(VerifyDecomposed(storing(value), {}).ToString(), HasSubstr("is not a primitive"));
    EXPECT_EQ(VerifyDecomposed(Decompose(storing(value), {}), {}), absl::OkStatus());
  }
  EXPECT_EQ(VerifyDecomposed(storing(Max(x, x * x)), {.float_max = true}), absl::OkStatus());
}

TEST(LoopVerifiers, CatchInstructionsThatAreNotInSsaForm) {
  const UOp i = Range(8, 0);
  const UOp sum = Index(DefineReg(0, kFloat32, 1), {IndexConst(0)});
  const LoopNest nest =
      NestOf({Do(Store(sum, Const(kFloat32, 0))), For(i, {Do(Store(sum, Load(sum) + Load(In(i))))}),
              Do(Store(Out(IndexConst(0)), Load(sum)))});
  const LinearKernel good = ToInstructions(nest, {}, /*verify=*/true).value();
  const auto first = [&](Kind kind) {
    const auto& code = good.instructions;
    return static_cast<ValueId>(std::ranges::find(code, kind, &Instruction::kind) - code.begin());
  };
  const auto with_operand = [&](Kind user, int position, ValueId value) {
    LinearKernel kernel = good;
    kernel.instructions[first(user)].operands[position] = value;
    return VerifyLinearKernel(kernel).ToString();
  };
  EXPECT_THAT(with_operand(Kind::kStore, 3, first(Kind::kLoad)),
              IsFault("instruction ", "does not dominate"));
  EXPECT_THAT(with_operand(Kind::kCarry, 0, first(Kind::kExit)), HasSubstr("does not dominate"));
  EXPECT_THAT(with_operand(Kind::kCarry, 1, first(Kind::kExit)),
              HasSubstr("at the end of its loop"));
  EXPECT_THAT(with_operand(Kind::kStore, 0, first(Kind::kExit)), HasSubstr("wrong type"));
  EXPECT_THAT(with_operand(Kind::kEndLoop, 0, first(Kind::kCarry)),
              HasSubstr("induction variable"));

  LinearKernel unclosed = good;
  unclosed.instructions.resize(first(Kind::kEndLoop));
  EXPECT_THAT(VerifyLinearKernel(unclosed).ToString(), HasSubstr("is never closed"));
}

}  // namespace
}  // namespace uopd
