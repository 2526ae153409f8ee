#include "tests/proofs/prover.h"

#include <z3++.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/evaluate.h"
#include "engine/ir/print.h"
#include "tests/proofs/theory.h"

namespace uopd::proofs {
namespace {

using dtypes::kBool;
using dtypes::kIndex;
using Terms = std::vector<Term>;

// One question to Z3, about one lane, in one theory.
class Query {
 public:
  Query(z3::context& context, const Theory& theory)
      : context_(context), theory_(theory), solver_(theory.NewSolver()), faults_(context) {}

  Verdict Ask(const UOp& before, const UOp& after, int lane, Semantics semantics) {
    Scope scope_before, scope_after;
    const Term expected = Encode(before, lane, scope_before);
    on_machine_ = semantics == Semantics::kMachine;
    const Term actual = Encode(after, lane, scope_after);
    if (!can_state_) return {};
    faults_.push_back(expected.value != actual.value);
    for (const UOp& u : {before, after}) {
      const bool has_bounds = u.dtype().is_int() && (!u.dtype().is_unsigned() || u.vmin() >= 0);
      if (has_bounds) faults_.push_back(!Between(expected, u.vmin(), u.vmax()));
    }
    solver_.add(z3::mk_or(faults_));
    const z3::check_result result = solver_.check();
    if (result == z3::sat) return {Verdict::Kind::kRefuted, solver_.get_model().to_string()};
    return {result == z3::unsat ? Verdict::Kind::kProven : Verdict::Kind::kUndecided};
  }

 private:
  // The nodes encoded so far, for one value of each Range that a Reduce has bound.
  struct Scope {
    std::map<const void*, Term> bound;
    std::map<std::pair<const void*, int>, Term> known;  // By node and lane.
  };

  Term Constant(const Scalar& value, DType type) const {
    return theory_.Constant(Normalize(value, type.scalar()), type);
  }

  // A placeholder that keeps the encoding going, for a query that will not be asked.
  Term GiveUp() {
    can_state_ = false;
    return Constant(0, kIndex);
  }

  Term Apply(Op op, DType result, const Terms& operands) {
    const std::optional<Term> term =
        can_state_ ? theory_.Apply(op, result, operands) : std::nullopt;
    return term ? *term : GiveUp();
  }

  z3::expr Holds(Op comparison, const Term& a, const Term& b) {
    return Apply(comparison, kBool, {a, b}).value != 0;
  }

  z3::expr Between(const Term& x, const Scalar& min, const Scalar& max) {
    return Holds(Op::kCmple, Constant(min, x.type), x) &&
           Holds(Op::kCmple, x, Constant(max, x.type));
  }

  // An unknown function of `arguments`, named after `u`, with values from `min` to `max`.
  Term Unknown(const UOp& u, const Terms& arguments, const Scalar& min, const Scalar& max) {
    const DType type = u.dtype().base();
    z3::sort_vector sorts(context_);
    z3::expr_vector values(context_);
    for (const Term& argument : arguments) {
      sorts.push_back(argument.value.get_sort());
      values.push_back(argument.value);
    }
    const std::string name =
        absl::StrCat(ToString(u, 40), "#", numbers_.emplace(u.id(), numbers_.size()).first->second);
    Term term = {context_.function(name.c_str(), sorts, theory_.SortOf(type))(values), type,
                 std::max(std::abs(min.AsFloat()), std::abs(max.AsFloat()))};
    solver_.add(Between(term, min, max));
    return term;
  }

  Term Variable(const UOp& u, Scope& scope) {
    if (u.is(Op::kDefineVar)) return Unknown(u, {}, u.arg_as<VarArg>().min, u.arg_as<VarArg>().max);
    const Term end = Encode(RangeEnd(u), 0, scope);
    Term counter = Unknown(u, {}, 0, HighestValue(ScalarType::kIndex));
    counter.magnitude = end.magnitude;
    solver_.add(Holds(Op::kCmplt, counter, end));
    return counter;
  }

  // What a Load reads at an Index node.
  Term Element(const UOp& index, Scope& scope) {
    const DType type = index.dtype().base();
    Terms position;
    for (const UOp& i : IndexIndices(index)) position.push_back(Encode(i, 0, scope));
    Term value = Unknown(IndexBuffer(index), position, LowestValue(type.scalar()),
                         HighestValue(type.scalar()));
    if (!IndexHasGate(index)) return value;
    return Apply(Op::kWhere, type, {Encode(IndexGate(index), 0, scope), value, Constant(0, type)});
  }

  // Combines `reduce`'s value over `ranges`, written out term by term.
  Term Unrolled(const UOp& reduce, UOpSpan ranges, Scope& scope) {
    constexpr int64_t kMaxTerms = 8;
    if (ranges.empty()) return Encode(ReduceValue(reduce), 0, scope);
    const Op op = ReduceOp(reduce);
    const DType type = reduce.dtype();
    const Term end = Encode(RangeEnd(ranges[0]), 0, scope);
    const int64_t most = RangeEnd(ranges[0]).vmax();
    if (most > kMaxTerms) return GiveUp();
    faults_.push_back(Holds(Op::kCmplt, Constant(most, kIndex), end));
    Term total =
        Constant(op == Op::kMax ? LowestValue(type.scalar()) : Scalar(op == Op::kMul), type);
    for (int64_t i = 0; i < most; ++i) {
      Scope inner = {.bound = scope.bound};
      inner.bound.insert_or_assign(ranges[0].id(), Constant(i, kIndex));
      const Term next = Apply(op, type, {total, Unrolled(reduce, ranges.subspan(1), inner)});
      total = Apply(Op::kWhere, type,
                    {Apply(Op::kCmplt, kBool, {Constant(i, kIndex), end}), next, total});
    }
    return total;
  }

  void NoteMachineFaults(Op op, const Term& b) {
    if (op == Op::kShl || op == Op::kShr) faults_.push_back(!Between(b, 0, 8 * b.type.bytes() - 1));
    if (op == Op::kTruncdiv || op == Op::kTruncmod) {
      faults_.push_back(Between(b, b.type.is_unsigned() ? 0 : -1, 0));
    }
  }

  // A scalar operand stands for all lanes.
  Term Elementwise(const UOp& u, int lane, Scope& scope) {
    Terms operands;
    for (const UOp& source : u.sources()) {
      operands.push_back(Encode(source, source.dtype().is_vector() ? lane : 0, scope));
    }
    if (on_machine_) NoteMachineFaults(u.op(), operands.back());
    return Apply(u.op(), u.dtype().Vec(1), operands);
  }

  Term Lane(const UOp& u, int lane, Scope& scope) {
    const DType type = u.dtype().Vec(1);
    const bool is_scalar = u.dtype().lanes() == 1;
    if (u.is(Op::kBitcast) && u.source(0).dtype().lanes() != u.dtype().lanes()) return GiveUp();
    if (u.is(ops::kElementwise) && u.shape().empty()) return Elementwise(u, lane, scope);
    if (type.is_float()) return GiveUp();
    switch (u.op()) {
      case Op::kConst:
        return Constant(ConstValue(u), type);
      case Op::kVConst:
        return Constant(u.arg_as<Scalars>()[lane], type);
      case Op::kDefineVar:
      case Op::kRange:
        return Variable(u, scope);
      case Op::kVectorize:
        return Encode(u.source(lane), 0, scope);
      case Op::kGep:
        return Encode(u.source(0), static_cast<int>(u.arg_as<Ints>()[lane]), scope);
      case Op::kIndex:
        return is_scalar ? Element(u, scope) : GiveUp();
      case Op::kLoad:
        return is_scalar && !LoadAlt(u) ? Element(AccessIndex(u), scope) : GiveUp();
      case Op::kReduce: {
        if (!ReduceRanges(u).empty()) return Unrolled(u, ReduceRanges(u), scope);
        Term total = Encode(ReduceValue(u), 0, scope);
        for (int i = 1; i < ReduceValue(u).dtype().lanes(); ++i) {
          total = Apply(ReduceOp(u), type, {total, Encode(ReduceValue(u), i, scope)});
        }
        return total;
      }
      default:
        return GiveUp();
    }
  }

  Term Encode(const UOp& u, int lane, Scope& scope) {
    if (scope.bound.contains(u.id())) return scope.bound.at(u.id());
    const std::pair key(u.id(), lane);
    if (!scope.known.contains(key)) scope.known.emplace(key, Lane(u, lane, scope));
    return scope.known.at(key);
  }

  z3::context& context_;
  const Theory& theory_;
  z3::solver solver_;
  z3::expr_vector faults_;  // The rewrite is wrong if any of these can hold.
  std::map<const void*, size_t> numbers_;
  bool on_machine_ = false;
  bool can_state_ = true;
};

z3::context& Context() {
  static auto* const context = new z3::context;
  return *context;
}

Verdict ProveLane(const UOp& before, const UOp& after, int lane, Semantics semantics) {
  std::unique_ptr<Theory> theories[] = {IntegerTheory(Context()), BitVectorTheory(Context())};
  if (before.dtype().is_int() && before.dtype().Vec(1).bytes() == 1) {
    std::swap(theories[0], theories[1]);
  }
  for (const std::unique_ptr<Theory>& theory : theories) {
    Verdict verdict = Query(Context(), *theory).Ask(before, after, lane, semantics);
    if (verdict.kind != Verdict::Kind::kUndecided) return verdict;
  }
  return {};
}

}  // namespace

Verdict ProveEqual(const UOp& before, const UOp& after, Semantics semantics) {
  if (before.dtype().base() != after.dtype().base()) {
    return {Verdict::Kind::kRefuted, "the types differ"};
  }
  if (before.dtype().base().is_float()) return {};
  for (int lane = 0; lane < before.dtype().lanes(); ++lane) {
    Verdict verdict = ProveLane(before, after, lane, semantics);
    if (verdict.kind != Verdict::Kind::kProven) return verdict;
  }
  return {Verdict::Kind::kProven};
}

int64_t SolverSteps() {
  const z3::stats statistics = z3::solver(Context(), z3::solver::simple()).statistics();
  for (unsigned i = 0; i < statistics.size(); ++i) {
    if (statistics.key(i) != "rlimit count") continue;
    return statistics.is_uint(i) ? statistics.uint_value(i)
                                 : std::llround(statistics.double_value(i));
  }
  return 0;
}

}  // namespace uopd::proofs
