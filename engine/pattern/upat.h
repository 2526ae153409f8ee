#ifndef UOPD_ENGINE_PATTERN_UPAT_H_
#define UOPD_ENGINE_PATTERN_UPAT_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/ir/uop.h"
#include "engine/pattern/type_set.h"

namespace uopd {

// Tests of a node, of its type and of its payload.
using NodePat = std::function<bool(const UOp&)>;
using DTypePat = std::function<bool(DType)>;
using ArgPat = std::function<bool(const Arg&)>;

struct SourceLocation {
  std::string file;
  int line = 0;
  friend bool operator==(const SourceLocation&, const SourceLocation&) = default;
};

// A description of a node and of as many of its sources as matter. An immutable value; each method
// gives a copy with one more constraint. The namespace `pat` has shorter ways to write one.
class UPat {
 public:
  struct Fields;

  UPat();  // Matches any node.
  // A Const with this value, of any type. 0.0 and -0.0 differ.
  template <typename T>
    requires std::is_arithmetic_v<T>
  UPat(T literal) : UPat(Literal(literal)) {}  // NOLINT(google-explicit-constructor)
  static UPat Literal(const Scalar& value);
  // Matches as each of `alternatives` does. A name that the matching one lacks is unbound.
  static UPat AnyOf(std::vector<UPat> alternatives);

  // Captures the node. Every use of one name must match the same node. "ctx" is reserved.
  UPat Named(std::string name) const;
  UPat WithOp(OpSet ops) const;
  // A scalar type also matches its vectors and pointers.
  UPat Typed(DType dtype) const;
  UPat Typed(DTypePat test) const;
  // Like Typed, but far cheaper to match: `test` runs only now, and may depend on no more than a
  // TypeSet tells apart.
  UPat OfKind(bool (*test)(DType)) const;
  UPat WithArg(ArgPat test) const;
  // Any other condition. It may assume the ops and types of this pattern and of its sources.
  UPat If(NodePat test) const;
  // One of these tags; an empty list matches nothing.
  UPat Tagged(std::vector<Tag> tags) const;

  // Sources: exactly these; these and any more; these in any order; each of any number.
  UPat Fixed(std::vector<UPat> sources) const;
  UPat Prefix(std::vector<UPat> sources) const;
  UPat Perms(std::vector<UPat> sources) const;
  UPat Repeat(UPat each) const;
  // An Index whose gate matches.
  UPat Gated(UPat gate) const;

  // A PatternMatcher tries the pattern only on nodes with each of `ops` among their sources.
  // Without this, it works the set out from the source patterns.
  UPat EarlyReject(OpSet ops) const;
  // The place that traces and errors give for a Rule. By default it is where the Rule is written.
  UPat Located(std::string file, int line) const;
  const std::optional<SourceLocation>& location() const;

  const Fields& fields() const { return *fields_; }

 private:
  template <typename Change>
  UPat With(const Change& change) const;

  std::shared_ptr<const Fields> fields_;
};

struct UPat::Fields {
  enum class Sources : uint8_t { kAny, kFixed, kPrefix, kPerms, kRepeat };

  OpSet ops = ops::kAll;
  TypeSet types = TypeSet::All();
  std::vector<std::string> names;
  std::vector<NodePat> tests;
  std::vector<UPat> alternatives;
  Sources source_kind = Sources::kAny;
  std::vector<UPat> sources;
  std::optional<UPat> gate;
  std::optional<OpSet> early_reject;
  std::optional<SourceLocation> location;
};

// The operands of a commutative op match in either order.
UPat operator+(const UPat& a, const UPat& b);
UPat operator-(const UPat& a, const UPat& b);
UPat operator*(const UPat& a, const UPat& b);
UPat operator/(const UPat& a, const UPat& b);  // Div or Fdiv.
UPat operator%(const UPat& a, const UPat& b);
UPat operator&(const UPat& a, const UPat& b);
UPat operator|(const UPat& a, const UPat& b);
UPat operator^(const UPat& a, const UPat& b);
UPat operator<<(const UPat& a, const UPat& b);
UPat operator>>(const UPat& a, const UPat& b);
UPat operator<(const UPat& a, const UPat& b);
UPat operator-(const UPat& a);  // Neg.
UPat operator!(const UPat& a);  // Not.

namespace pat {

UPat Any();
UPat Var(std::string name);
UPat Var(std::string name, DType dtype);
// A Const.
UPat Cvar(std::string name);

// A node of one of `ops`; in the second form, with exactly these sources, in this order.
UPat Is(OpSet ops);
UPat Is(OpSet ops, std::vector<UPat> sources);
// An `op` node with these operands, in either order if `op` is commutative.
UPat Alu(Op op, std::vector<UPat> operands);

// `p`, restricted to scalars and vectors of a kind.
UPat Int(const UPat& p);
UPat Float(const UPat& p);
UPat Bool(const UPat& p);
// `p`, restricted to scalars of type Index.
UPat Idx(const UPat& p);

UPat Max(const UPat& a, const UPat& b);
UPat Eq(const UPat& a, const UPat& b);
UPat Ne(const UPat& a, const UPat& b);
UPat Where(const UPat& condition, const UPat& if_true, const UPat& if_false);
UPat Cast(const UPat& x);
UPat Bitcast(const UPat& x);
// A Gep of one lane: any, or the one given.
UPat Gep(const UPat& vector, std::optional<int64_t> lane = std::nullopt);
UPat Index(const UPat& buffer, const UPat& index);
// The gate of a Load or a Store is its Index's.
UPat Load(const UPat& index);
UPat Load(const UPat& index, const UPat& alt, const UPat& gate);
UPat Store(const UPat& index, const UPat& value);
UPat Store(const UPat& index, const UPat& value, const UPat& gate);
// A Sink whose first effects are these.
UPat Sink(std::vector<UPat> effects);

// ExactDType compares lanes and pointer details too; ScalarDType ignores them.
DTypePat ExactDType(DType dtype);
DTypePat ScalarDType(ScalarType scalar);
DTypePat AnyDType(std::vector<DTypePat> tests);

ArgPat ArgEq(Arg arg);
ArgPat HasInt(int64_t value);
// A reduction that combines with one of `ops`: the only payload that names an op.
ArgPat HasReduceOp(OpSet ops);

}  // namespace pat
}  // namespace uopd

#endif  // UOPD_ENGINE_PATTERN_UPAT_H_
