#include "engine/pattern/upat.h"

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "engine/ir/accessors.h"

namespace uopd {

using Sources = UPat::Fields::Sources;

template <typename Change>
UPat UPat::With(const Change& change) const {
  auto fields = std::make_shared<Fields>(*fields_);
  change(*fields);
  UPat result = *this;
  result.fields_ = std::move(fields);
  return result;
}

UPat::UPat() : fields_(std::make_shared<Fields>()) {}

UPat UPat::Literal(const Scalar& value) {
  return pat::Is(Op::kConst).If([value](const UOp& u) { return ConstValue(u).SameValue(value); });
}

UPat UPat::AnyOf(std::vector<UPat> alternatives) {
  return UPat().With([&](Fields& f) {
    f.ops = {};
    f.types = {};
    for (const UPat& alternative : alternatives) {
      f.ops = f.ops | alternative.fields().ops;
      f.types = f.types | alternative.fields().types;
    }
    f.alternatives = std::move(alternatives);
  });
}

UPat UPat::Named(std::string name) const {
  if (name == "ctx") {
    std::cerr << "a pattern may not capture \"ctx\", which names a rule's context\n";
    std::abort();
  }
  return With([&](Fields& f) { f.names.push_back(std::move(name)); });
}

UPat UPat::WithOp(OpSet ops) const {
  return With([&](Fields& f) { f.ops = f.ops & ops; });
}

UPat UPat::Typed(DType dtype) const {
  if (dtype != DType(dtype.scalar())) return Typed(pat::ExactDType(dtype));
  return With(
      [&](Fields& f) { f.types = f.types & TypeSet::Passing(pat::ScalarDType(dtype.scalar())); });
}

UPat UPat::Typed(DTypePat test) const {
  return If([test = std::move(test)](const UOp& u) { return test(u.dtype()); });
}

UPat UPat::OfKind(bool (*test)(DType)) const {
  return With([&](Fields& f) { f.types = f.types & TypeSet::Passing(test); });
}

UPat UPat::WithArg(ArgPat test) const {
  return If([test = std::move(test)](const UOp& u) { return test(u.arg()); });
}

UPat UPat::If(NodePat test) const {
  return With([&](Fields& f) { f.tests.push_back(std::move(test)); });
}

UPat UPat::Tagged(std::vector<Tag> tags) const {
  return If([tags = std::move(tags)](const UOp& u) {
    return std::ranges::find(tags, u.tag()) != tags.end();
  });
}

namespace {

auto SetSources(Sources kind, std::vector<UPat> sources) {
  return [kind, sources = std::move(sources)](UPat::Fields& f) {
    f.source_kind = kind;
    f.sources = sources;
  };
}

}  // namespace

UPat UPat::Fixed(std::vector<UPat> sources) const {
  return With(SetSources(Sources::kFixed, std::move(sources)));
}

UPat UPat::Prefix(std::vector<UPat> sources) const {
  return With(SetSources(Sources::kPrefix, std::move(sources)));
}

UPat UPat::Perms(std::vector<UPat> sources) const {
  return With(SetSources(Sources::kPerms, std::move(sources)));
}

UPat UPat::Repeat(UPat each) const { return With(SetSources(Sources::kRepeat, {std::move(each)})); }

UPat UPat::Gated(UPat gate) const {
  return WithOp(Op::kIndex).If(IndexHasGate).With([&](Fields& f) { f.gate = std::move(gate); });
}

UPat UPat::EarlyReject(OpSet ops) const {
  return With([&](Fields& f) { f.early_reject = ops; });
}

UPat UPat::Located(std::string file, int line) const {
  return With([&](Fields& f) { f.location = SourceLocation{std::move(file), line}; });
}

const std::optional<SourceLocation>& UPat::location() const { return fields_->location; }

UPat operator+(const UPat& a, const UPat& b) { return pat::Alu(Op::kAdd, {a, b}); }
UPat operator-(const UPat& a, const UPat& b) { return pat::Alu(Op::kSub, {a, b}); }
UPat operator*(const UPat& a, const UPat& b) { return pat::Alu(Op::kMul, {a, b}); }
UPat operator/(const UPat& a, const UPat& b) { return pat::Is({Op::kDiv, Op::kFdiv}, {a, b}); }
UPat operator%(const UPat& a, const UPat& b) { return pat::Alu(Op::kMod, {a, b}); }
UPat operator&(const UPat& a, const UPat& b) { return pat::Alu(Op::kAnd, {a, b}); }
UPat operator|(const UPat& a, const UPat& b) { return pat::Alu(Op::kOr, {a, b}); }
UPat operator^(const UPat& a, const UPat& b) { return pat::Alu(Op::kXor, {a, b}); }
UPat operator<<(const UPat& a, const UPat& b) { return pat::Alu(Op::kShl, {a, b}); }
UPat operator>>(const UPat& a, const UPat& b) { return pat::Alu(Op::kShr, {a, b}); }
UPat operator<(const UPat& a, const UPat& b) { return pat::Alu(Op::kCmplt, {a, b}); }
UPat operator-(const UPat& a) { return pat::Alu(Op::kNeg, {a}); }
UPat operator!(const UPat& a) { return pat::Alu(Op::kNot, {a}); }

namespace pat {

UPat Any() { return {}; }
UPat Var(std::string name) { return Any().Named(std::move(name)); }
UPat Var(std::string name, DType dtype) { return Var(std::move(name)).Typed(dtype); }
UPat Cvar(std::string name) { return Is(Op::kConst).Named(std::move(name)); }

UPat Is(OpSet ops) { return Any().WithOp(ops); }
UPat Is(OpSet ops, std::vector<UPat> sources) { return Is(ops).Fixed(std::move(sources)); }

UPat Alu(Op op, std::vector<UPat> operands) {
  return ops::kCommutative.contains(op) ? Is(op).Perms(std::move(operands))
                                        : Is(op, std::move(operands));
}

UPat Int(const UPat& p) {
  return p.OfKind([](DType type) { return type.is_int(); });
}
UPat Float(const UPat& p) {
  return p.OfKind([](DType type) { return type.is_float(); });
}
UPat Bool(const UPat& p) {
  return p.OfKind([](DType type) { return type.is_bool(); });
}
UPat Idx(const UPat& p) {
  return p.OfKind([](DType type) { return type == dtypes::kIndex; });
}

UPat Max(const UPat& a, const UPat& b) { return Alu(Op::kMax, {a, b}); }
UPat Eq(const UPat& a, const UPat& b) { return Alu(Op::kCmpeq, {a, b}); }
UPat Ne(const UPat& a, const UPat& b) { return Alu(Op::kCmpne, {a, b}); }

UPat Where(const UPat& condition, const UPat& if_true, const UPat& if_false) {
  return Is(Op::kWhere, {condition, if_true, if_false});
}

UPat Cast(const UPat& x) { return Is(Op::kCast, {x}); }
UPat Bitcast(const UPat& x) { return Is(Op::kBitcast, {x}); }

UPat Gep(const UPat& vector, std::optional<int64_t> lane) {
  return Is(Op::kGep, {vector}).WithArg([lane](const Arg& arg) {
    const auto& lanes = std::get<Ints>(arg);
    return lanes.size() == 1 && lanes[0] == lane.value_or(lanes[0]);
  });
}

UPat Index(const UPat& buffer, const UPat& index) { return Is(Op::kIndex, {buffer, index}); }
UPat Load(const UPat& index) { return Is(Op::kLoad, {index}); }

UPat Load(const UPat& index, const UPat& alt, const UPat& gate) {
  return Is(Op::kLoad, {index.Gated(gate), alt});
}

UPat Store(const UPat& index, const UPat& value) { return Is(Op::kStore, {index, value}); }

UPat Store(const UPat& index, const UPat& value, const UPat& gate) {
  return Store(index.Gated(gate), value);
}

UPat Sink(std::vector<UPat> effects) { return Is(Op::kSink).Prefix(std::move(effects)); }

DTypePat ExactDType(DType dtype) {
  return [dtype](DType type) { return type == dtype; };
}

DTypePat ScalarDType(ScalarType scalar) {
  return [scalar](DType type) { return type.scalar() == scalar; };
}

DTypePat AnyDType(std::vector<DTypePat> tests) {
  return [tests = std::move(tests)](DType type) {
    return std::ranges::any_of(tests, [type](const DTypePat& test) { return test(type); });
  };
}

ArgPat ArgEq(Arg arg) {
  return [expected = std::move(arg)](const Arg& actual) { return actual == expected; };
}

ArgPat HasInt(int64_t value) { return ArgEq(value); }

ArgPat HasReduceOp(OpSet ops) {
  return [ops](const Arg& arg) {
    const auto* reduce = std::get_if<ReduceArg>(&arg);
    return reduce != nullptr && ops.contains(reduce->op);
  };
}

}  // namespace pat
}  // namespace uopd
