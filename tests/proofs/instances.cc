#include "tests/proofs/instances.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/ir/bounds.h"
#include "engine/ir/build.h"
#include "engine/pattern/match.h"
#include "engine/symbolic/simplify.h"
#include "tests/proofs/index_expressions.h"
#include "tests/reference/draws.h"

namespace uopd::proofs {
namespace {

using dtypes::kBool;
using dtypes::kIndex;
using Fields = UPat::Fields;

constexpr OpSet kBuildable =
    ops::kElementwise |
    OpSet{Op::kConst, Op::kVConst, Op::kVectorize, Op::kGep, Op::kReduce, Op::kIndex, Op::kLoad};

bool AcceptsOperands(Op op, DType type) {
  if (ops::kFloatOnly.contains(op)) return type.is_float();
  if (op == Op::kThreefry) return type.scalar() == ScalarType::kUInt64;
  if (ops::kIntOnly.contains(op)) return type.is_int();
  return !ops::kBitwise.contains(op) || !type.is_float();
}

// Each method returns null if it makes a choice that cannot be completed.
class Builder {
 public:
  Builder(TypeSet types, uint64_t seed) : types_(types), draws_(seed), indices_(draws_.Bits()) {}

  UOp Root(const UPat& pattern) {
    const std::optional<DType> type = TypeFor(pattern, draws_.Percent(20) ? 2 : 1);
    return type ? Fill(pattern, *type, /*is_root=*/true) : UOp();
  }

 private:
  // Prefers bytes, for which Z3 decides even products and quotients of variables.
  std::optional<DType> TypeFor(const UPat& pattern, int lanes) {
    std::vector<DType> allowed;
    for (int number = 1; number <= static_cast<int>(ScalarType::kFloat64); ++number) {
      const DType type = DType(static_cast<ScalarType>(number)).Vec(lanes);
      if (!(types_ & pattern.fields().types).contains(type)) continue;
      allowed.insert(allowed.end(), type.Vec(1).bytes() == 1 ? 2 : 1, type);
    }
    return allowed.empty() ? std::nullopt : std::optional(draws_.Pick(allowed));
  }

  UOp Fill(const UPat& pattern, DType type, bool is_root = false) {
    const Fields& fields = pattern.fields();
    for (const std::string& name : fields.names) {
      if (named_.contains(name)) return named_[name].dtype() == type ? named_[name] : UOp();
    }
    if (!fields.types.contains(type)) return {};
    constexpr int kLeafTries = 40;
    UOp u = Node(fields, type, is_root);
    for (int i = 0; i < kLeafTries && fields.sources.empty() && fields.alternatives.empty(); ++i) {
      if (u && !Match(pattern, u).empty()) break;
      u = Node(fields, type, is_root);
    }
    if (!u) return {};
    for (const std::string& name : fields.names) named_[name] = u;
    return u;
  }

  UOp Node(const Fields& fields, DType type, bool is_root) {
    if (!fields.alternatives.empty()) return Fill(draws_.Pick(fields.alternatives), type, is_root);
    if (!is_root && fields.sources.empty() && fields.ops.contains(Op::kDefineVar)) {
      return Operand(type);
    }
    const std::vector<Op> choices = (fields.ops & kBuildable).ToList();
    if (choices.empty()) return {};
    const Op op = draws_.Pick(choices);
    if (ops::kAlu.contains(op)) return Arithmetic(op, fields, type, is_root);
    switch (op) {
      case Op::kConst:
        return Const(type, Value(type));
      case Op::kVConst:
        return type.is_vector() ? VConst(type.Vec(1), draws_.Values(type.Vec(1), type.lanes()))
                                : UOp();
      case Op::kVectorize:
        return type.is_vector() ? Make(op, type, fields, std::vector(type.lanes(), type.Vec(1)))
                                : UOp();
      case Op::kGep: {
        Ints lanes;
        for (int i = 0; i < type.lanes(); ++i) lanes.push_back(draws_.Between(0, 2));
        return Make(op, type, fields, {type.Vec(3)}, lanes);
      }
      case Op::kReduce: {
        if (type.is_vector()) return {};
        const Op combine = draws_.Pick({Op::kAdd, Op::kAdd, Op::kMax, Op::kMul});
        if (fields.sources.empty()) return Loop(combine, type);
        return Make(op, type, fields, {type.Vec(draws_.Pick({2, 3, 4, 5}))}, ReduceArg{combine});
      }
      case Op::kIndex:
        if (type.is_vector()) return {};
        return Index(Buffer(type), {Operand(kIndex)},
                     fields.gate ? Fill(*fields.gate, kBool) : UOp());
      case Op::kLoad:
        return Make(op, type, fields, {type});
      default:
        return Conversion(op, fields, type, is_root);
    }
  }

  static UPat SourceOf(const Fields& fields, size_t i) {
    if (fields.source_kind == Fields::Sources::kRepeat) return fields.sources[0];
    return i < fields.sources.size() ? fields.sources[i] : UPat();
  }

  UOp Make(Op op, DType type, const Fields& fields, const std::vector<DType>& source_types,
           Arg arg = {}) {
    UOps sources;
    for (const DType source_type : source_types) {
      const bool is_address = op == Op::kLoad;
      const UPat source = SourceOf(fields, sources.size());
      sources.push_back(Fill(is_address ? source.WithOp(Op::kIndex) : source, source_type));
      if (!sources.back()) return {};
    }
    if (fields.source_kind == Fields::Sources::kPerms && draws_.Percent(50)) {
      std::ranges::reverse(sources);
    }
    return UOp::Make(op, type, sources, std::move(arg));
  }

  UOp Arithmetic(Op op, const Fields& fields, DType type, bool is_root) {
    const bool compares = ops::kComparison.contains(op);
    const std::optional<DType> operand =
        compares ? TypeFor(SourceOf(fields, 0), type.lanes()) : type;
    if (!operand || !AcceptsOperands(op, *operand) || (compares && !type.is_bool())) return {};
    std::vector<DType> operands(InfoOf(op).min_sources, *operand);
    if (op == Op::kWhere) operands[0] = kBool.Vec(type.lanes());
    // In a loop nest, a vector op may have a scalar operand.
    const bool mixes_lanes = is_root && fields.source_kind == Fields::Sources::kAny;
    if (mixes_lanes && operands.size() == 2 && draws_.Percent(50)) operands[0] = operand->Vec(1);
    return Make(op, type, fields, operands);
  }

  UOp Conversion(Op op, const Fields& fields, DType type, bool is_root) {
    const std::optional<DType> from = TypeFor(SourceOf(fields, 0), type.lanes());
    if (!from) return {};
    // A bool's byte is 0 or 1, so other bits cannot pass through one.
    const bool loses_bits = type.is_bool() && !is_root;
    if (op == Op::kBitcast && (from->bytes() != type.bytes() || loses_bits)) return {};
    return Make(op, type, fields, {*from});
  }

  // A reduction over one or two short Ranges, of a term that conditions on them may select.
  UOp Loop(Op combine, DType type) {
    UOps ranges;
    for (int64_t i = draws_.Between(1, 2); i > 0; --i) {
      const UOp end = draws_.Percent(50) ? IndexConst(draws_.Between(2, 4))
                                         : DefineVar("length", draws_.Between(0, 1), 3);
      ranges.push_back(Range(end, 100 + i, AxisType::kReduce));
    }
    UOp term = draws_.Percent(50) ? Operand(type) : Load(Index(Buffer(type), {ranges[0] * 2}));
    for (int64_t i = draws_.Between(0, 2); i > 0; --i) {
      const UOp position = draws_.Pick(ranges) + draws_.Between(-2, 2);
      const UOp condition = Alu(draws_.Pick({Op::kCmpeq, Op::kCmplt}),
                                draws_.Percent(50) ? UOps{position, indices_.Expression(0)}
                                                   : UOps{Operand(kIndex), position});
      term = draws_.Percent(50) ? Where(condition, term, ConstLike(term, 0))
                                : Cast(condition, type) * term;
    }
    return Reduce(combine, Simplify(term), ranges);
  }

  UOp Buffer(DType type) { return Param(unknowns_++, type, 1 << 20); }

  Scalar Value(DType type) {
    if (type.is_float()) return draws_.Pick({-2.0, -1.0, -0.5, -0.0, 0.0, 0.5, 1.0, 2.0, 3.0, 4.0});
    if (draws_.Percent(15)) return draws_.Extreme(type.Vec(1));
    return draws_.Percent(50) ? draws_.Between(-2, 4) : indices_.Constant() - draws_.Percent(20);
  }

  UOp Operand(DType type) {
    if (type.is_vector()) {
      if (draws_.Percent(30)) return VConst(type.Vec(1), draws_.Values(type.Vec(1), type.lanes()));
      UOps lanes;
      for (int i = 0; i < type.lanes(); ++i) lanes.push_back(Operand(type.Vec(1)));
      return Vectorize(lanes);
    }
    if (draws_.Percent(10)) return Const(type, Value(type));
    if (type == kIndex) return Simplify(indices_.Expression(draws_.Pick({0, 0, 1, 1, 2})));
    if (type == kBool && draws_.Percent(50)) return Simplify(indices_.Condition(0));
    if (!type.is_int() || draws_.Percent(40)) return Load(Index(Buffer(type), {IndexConst(0)}));
    const int64_t least = type.is_unsigned() ? 0 : TypeBounds(type).min;
    const int64_t min = std::max(draws_.Pick<int64_t>({least, -9, -1, 0, 0, 1, 5}), least);
    const int64_t max = draws_.Percent(25) ? TypeBounds(type).max : min + draws_.Between(1, 70);
    return DefineVar(absl::StrCat("v", unknowns_++), min, max, type);
  }

  const TypeSet types_;
  reference::Draws draws_;
  IndexExpressions indices_;
  std::map<std::string, UOp> named_;
  int unknowns_ = 0;
};

}  // namespace

UOp DrawInstance(const UPat& pattern, TypeSet types, uint64_t seed) {
  const UOp u = Builder(types, seed).Root(pattern);
  return u && !Match(pattern, u).empty() ? u : UOp();
}

}  // namespace uopd::proofs
