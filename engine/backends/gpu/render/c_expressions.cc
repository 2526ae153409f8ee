#include "engine/backends/gpu/render/c_expressions.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/ir/evaluate.h"
#include "engine/ir/op_set.h"

namespace uopd {
namespace {

using absl::StrCat;

constexpr std::pair<Op, const char*> kOperators[] = {
    {Op::kAdd, "+"},      {Op::kSub, "-"},      {Op::kMul, "*"},    {Op::kFdiv, "/"},
    {Op::kTruncdiv, "/"}, {Op::kTruncmod, "%"}, {Op::kAnd, "&"},    {Op::kOr, "|"},
    {Op::kXor, "^"},      {Op::kShl, "<<"},     {Op::kShr, ">>"},   {Op::kCmplt, "<"},
    {Op::kCmple, "<="},   {Op::kCmpgt, ">"},    {Op::kCmpge, ">="}, {Op::kCmpeq, "=="},
    {Op::kCmpne, "!="},
};

constexpr std::pair<Op, const char*> kFunctions[] = {
    {Op::kAbs, "fabs"},    {Op::kSqrt, "sqrt"},  {Op::kTrunc, "trunc"}, {Op::kFloor, "floor"},
    {Op::kCeil, "ceil"},   {Op::kRound, "rint"}, {Op::kMulacc, "fma"},  {Op::kExp, "exp"},
    {Op::kExp2, "exp2"},   {Op::kLog, "log"},    {Op::kLog2, "log2"},   {Op::kSin, "sin"},
    {Op::kCos, "cos"},     {Op::kTan, "tan"},    {Op::kErf, "erf"},     {Op::kPow, "pow"},
    {Op::kMax, "maximum"},
};

constexpr char kHalfCast[] = "(u16)";

int Width(DType type) { return type.Vec(1).bytes() * 8; }
bool IsCFloat(DType type) { return type.is_float() && Width(type) >= 32; }

std::string ToUnsigned(const std::string& x, DType type) {
  return IsCFloat(type) ? StrCat(CType(type), "_bits(", x, ")") : StrCat("(u", Width(type), ")", x);
}

std::string FromUnsigned(const std::string& bits, DType type) {
  const std::string sized = StrCat("(u", Width(type), ")(", bits, ")");
  return IsCFloat(type) ? StrCat("bits_", CType(type), "(", sized, ")") : sized;
}

}  // namespace

std::string CType(DType type) {
  if (type.is_bool()) return "bool";
  if (IsCFloat(type)) return Width(type) == 32 ? "float" : "double";
  return StrCat(type.is_int() && !type.is_unsigned() ? "i" : "u", Width(type));
}

std::string CMemoryType(DType type) { return type.is_bool() ? "u8" : CType(type); }

std::string CLiteral(DType type, const Scalar& value) {
  if (type.is_bool()) return value.AsBool() ? "true" : "false";
  if (IsCFloat(type) && std::isfinite(value.AsFloat())) {
    return absl::StrFormat("(%a%s)", value.AsFloat(), Width(type) == 32 ? "f" : "");
  }
  if (type.is_int() && !type.is_unsigned() && value.AsInt() > INT32_MIN &&
      value.AsInt() <= INT32_MAX) {
    return value.AsInt() < 0 ? StrCat("(", value.AsInt(), ")") : StrCat(value.AsInt());
  }
  const std::string bits = absl::StrFormat("0x%xu", ToBits(value, type.scalar()));
  return IsCFloat(type) ? FromUnsigned(bits, type) : StrCat("((", CType(type), ")", bits, ")");
}

std::string CArithmetic(Op op, DType type, absl::Span<const std::string> operands, bool may_wrap) {
  const std::string& b = operands.back();
  std::string a = operands[0];
  const bool overflows = OpSet{Op::kAdd, Op::kSub, Op::kMul, Op::kNeg}.contains(op) && may_wrap;
  if (type.is_int() && (overflows || op == Op::kShl)) {
    a = StrCat(Width(type) == 64 ? "(u64)" : "(u32)", a);
  } else if (op == Op::kShr) {
    a = StrCat("(", CType(type), ")", a);
  }
  if (op == Op::kNeg) return "-" + a;
  if (op == Op::kNot) return (type.is_bool() ? "!" : "~") + a;
  if (op == Op::kWhere) return StrCat(a, " ? ", operands[1], " : ", b);
  if (op == Op::kMax && type.is_int()) return StrCat(a, " > ", b, " ? ", a, " : ", b);
  for (const auto& [known, symbol] : kOperators) {
    if (known == op) return StrCat(a, " ", symbol, " ", b);
  }
  for (const auto& [known, name] : kFunctions) {
    if (known == op) return StrCat(name, "(", absl::StrJoin(operands, ", "), ")");
  }
  return "";
}

std::string CCast(const std::string& x, DType from, DType to) {
  if (from.scalar() == ScalarType::kFloat16) return StrCat("widen_half(", x, ")");
  if (to.scalar() == ScalarType::kBFloat16) return StrCat("narrow_bfloat(", x, ")");
  if (to.scalar() == ScalarType::kFloat16) return StrCat("narrow_half(", x, ")");
  if (from.is_float() && to.is_int()) return StrCat(CType(from), "_", CType(to), "(", x, ")");
  return StrCat("(", CType(to), ")", x);
}

std::vector<std::string> CHalves(const std::string& word) {
  return {StrCat(kHalfCast, word), StrCat(kHalfCast, "(", word, " >> 16)")};
}

std::string CWordOfHalves(const std::string& low, const std::string& high) {
  if (!low.starts_with(kHalfCast)) return "";
  const std::string word = low.substr(std::strlen(kHalfCast));
  return CHalves(word)[1] == high ? word : "";
}

std::vector<std::string> CBitcast(absl::Span<const std::string> lanes, DType from, DType to) {
  std::vector<std::string> result;
  for (int first = 0; first < to.bytes() * 8; first += Width(to)) {
    std::string bits = ToUnsigned(lanes[first / Width(from)], from);
    if (first % Width(from) != 0) absl::StrAppend(&bits, " >> ", first % Width(from));
    for (int shift = Width(from); shift < Width(to); shift += Width(from)) {
      absl::StrAppend(&bits, " | (u64)", ToUnsigned(lanes[(first + shift) / Width(from)], from),
                      " << ", shift);
    }
    result.push_back(FromUnsigned(bits, to));
  }
  return result;
}

}  // namespace uopd
