#include "engine/ir/print.h"

#include <algorithm>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/ir/accessors.h"
#include "engine/ir/traverse.h"

namespace uopd {
namespace {

// Payloads come from clients, so they are escaped and cut short.
struct ArgPrinter {
  static constexpr size_t kMaxShown = 64;

  std::string operator()(std::monostate /*none*/) const { return ""; }
  std::string operator()(int64_t value) const { return absl::StrCat(value); }
  std::string operator()(const Scalar& value) const { return value.ToString(); }
  std::string operator()(AddrSpace space) const { return std::string(AddrSpaceName(space)); }
  std::string operator()(const std::string& text) const {
    return absl::StrCat("\"", absl::CHexEscape(text.substr(0, kMaxShown)),
                        text.size() > kMaxShown ? "\"..." : "\"");
  }
  std::string operator()(const ParamArg& arg) const {
    std::string text = absl::StrCat(arg.slot);
    if (arg.alias_group != 0) absl::StrAppend(&text, ", alias_group=", arg.alias_group);
    if (arg.device != 0) absl::StrAppend(&text, ", device=", arg.device);
    return text;
  }
  std::string operator()(const VarArg& arg) const {
    return absl::StrCat((*this)(arg.name), ", slot=", arg.slot, ", ", arg.min, "..", arg.max);
  }
  std::string operator()(const RangeArg& arg) const {
    return absl::StrCat(arg.id, ", ", AxisTypeName(arg.type));
  }
  std::string operator()(const ReduceArg& arg) const {
    return absl::StrCat(OpName(arg.op), arg.axes.empty() ? "" : ", ", (*this)(arg.axes));
  }
  std::string operator()(const ViewArg& arg) const {
    return absl::StrCat("size=", arg.size, ", offset=", arg.offset);
  }
  std::string operator()(const Hint& hint) const {
    return absl::StrCat((*this)(hint.step), "=", hint.amount);
  }
  std::string operator()(const AxisSize& arg) const {
    return absl::StrCat(arg.axis, ":", arg.size);
  }
  std::string operator()(const WmmaArg& arg) const {
    return absl::StrCat(arg.m, "x", arg.n, "x", arg.k, ", ", ScalarTypeName(arg.input), " -> ",
                        ScalarTypeName(arg.output));
  }
  template <typename T>
  std::string operator()(const std::vector<T>& values) const {
    std::string text;
    for (size_t i = 0; i < std::min(values.size(), kMaxShown); ++i) {
      absl::StrAppend(&text, i == 0 ? "" : ", ", (*this)(values[i]));
    }
    return values.size() > kMaxShown ? text + ", ..." : text;
  }
};

std::string Head(const UOp& u) {
  if (KindOf(u.arg()) == ArgKind::kNone) return std::string(OpName(u.op()));
  return absl::StrCat(OpName(u.op()), "(", ArgToString(u.arg()), ")");
}

const char* InfixSymbol(Op op) {
  switch (op) {
    case Op::kAdd:
      return " + ";
    case Op::kSub:
      return " - ";
    case Op::kMul:
      return " * ";
    case Op::kFdiv:
      return " / ";
    case Op::kDiv:
      return " // ";
    case Op::kMod:
      return " % ";
    case Op::kAnd:
      return " & ";
    case Op::kOr:
      return " | ";
    case Op::kXor:
      return " ^ ";
    case Op::kShl:
      return " << ";
    case Op::kShr:
      return " >> ";
    case Op::kCmplt:
      return " < ";
    case Op::kCmple:
      return " <= ";
    case Op::kCmpgt:
      return " > ";
    case Op::kCmpge:
      return " >= ";
    case Op::kCmpeq:
      return " == ";
    case Op::kCmpne:
      return " != ";
    default:
      return nullptr;
  }
}

// Empty for a node whose sources are printed too.
std::string Atom(const UOp& u) {
  if (u.is(Op::kConst)) return ConstValue(u).ToString();
  if (u.is(Op::kRange)) return absl::StrCat(std::string(1, AxisLetter(RangeType(u))), RangeId(u));
  if (u.is(Op::kDefineVar)) {
    const auto& variable = u.arg_as<VarArg>();
    if (variable.name.empty()) return absl::StrCat("v", variable.slot);
    return absl::CHexEscape(variable.name.substr(0, ArgPrinter::kMaxShown));
  }
  return u.sources().empty() ? Head(u) : "";
}

bool IsSplat(const UOp& u) {
  return u.is(Op::kVectorize) && std::ranges::count(u.sources(), u.source(0)) == u.dtype().lanes();
}

// What goes before source `i`, which is printed unless it is one past the last.
absl::string_view Punctuation(const UOp& u, size_t i, size_t count) {
  if (u.is(Op::kIndex)) {
    if (i == count) return "]";
    if (i < 2) return i == 0 ? "" : "[";
    return i + 1 == count && IndexHasGate(u) ? " if " : ", ";
  }
  if (i == 0 || i == count) return i == 0 ? "" : ")";
  const char* symbol = InfixSymbol(u.op());
  return symbol != nullptr ? symbol : ", ";
}

std::string Opening(const UOp& u) {
  if (u.is(Op::kIndex)) return "";
  if (IsSplat(u)) return absl::StrCat("Splat<", u.dtype().lanes(), ">(");
  if (InfixSymbol(u.op()) != nullptr) return "(";
  if (u.is({Op::kCast, Op::kBitcast}) || (u.is(Op::kLoad) && u.dtype().is_vector())) {
    return absl::StrCat(OpName(u.op()), "<", u.dtype().ToString(), ">(");
  }
  if (KindOf(u.arg()) == ArgKind::kNone) return absl::StrCat(OpName(u.op()), "(");
  return absl::StrCat(OpName(u.op()), "<", ArgToString(u.arg()), ">(");
}

std::string PrintTree(const UOp& root, size_t max_lines, bool repeat_shared) {
  // Deeper levels share one indentation, or a long chain's text would be quadratic.
  constexpr size_t kMaxIndent = 60;
  absl::flat_hash_map<const void*, size_t> numbers;
  for (const UOp& u : Toposort(root)) numbers.emplace(u.id(), numbers.size());

  struct Line {
    const UOp* node;
    size_t depth;
    bool is_last;
  };
  std::vector<Line> pending = {{&root, 0, true}};
  std::vector<bool> has_more;  // Whether the ancestor at each depth has siblings to come.
  std::vector<bool> shown(numbers.size());
  std::string text;
  for (size_t count = 0; !pending.empty(); ++count) {
    if (count == max_lines) return absl::StrCat(text, "... (stopped after ", count, " lines)\n");
    const Line line = pending.back();
    pending.pop_back();
    has_more.resize(line.depth + 1);
    has_more[line.depth] = !line.is_last;
    for (size_t level = 1; level < std::min(line.depth, kMaxIndent); ++level) {
      text += has_more[level] ? "│   " : "    ";
    }
    if (line.depth > 0) text += line.is_last ? "└── " : "├── ";
    const size_t number = numbers.at(line.node->id());
    if (shown[number] && !repeat_shared) {
      absl::StrAppend(&text, "[", number, "] → (see above)\n");
      continue;
    }
    shown[number] = true;
    absl::StrAppend(&text, "[", number, "] ", Describe(*line.node), "\n");
    const UOpSpan sources = line.node->sources();
    for (size_t i = sources.size(); i-- > 0;) {
      pending.push_back({&sources[i], line.depth + 1, i + 1 == sources.size()});
    }
  }
  return text;
}

}  // namespace

std::string ArgToString(const Arg& arg) { return std::visit(ArgPrinter(), arg); }

std::string ShapeToString(UOpSpan shape) {
  const auto append = [](std::string* out, const UOp& dimension) {
    *out += ToString(dimension, 80);
  };
  return absl::StrCat("[", absl::StrJoin(shape, ", ", append), "]");
}

std::string Describe(const UOp& u) {
  std::string text = absl::StrCat(Head(u), " : ", u.dtype().ToString());
  if (!u.shape().empty()) absl::StrAppend(&text, " shape=", ShapeToString(u.shape()));
  if (u.has_tag()) absl::StrAppend(&text, " tag=(", std::visit(ArgPrinter(), u.tag()), ")");
  return text;
}

std::string Tree(const UOp& root, size_t max_lines) { return PrintTree(root, max_lines, false); }

std::string TreeFull(const UOp& root, size_t max_lines) { return PrintTree(root, max_lines, true); }

std::string ToString(const UOp& u, size_t max_length) {
  if (!u) return "null";
  struct Frame {
    const UOp* node;
    size_t next_source = 0;
  };
  std::string text;
  std::vector<Frame> stack;
  const auto open = [&](const UOp& node) {
    const std::string atom = Atom(node);
    text += atom.empty() ? Opening(node) : atom;
    if (atom.empty()) stack.push_back({&node});
  };
  open(u);
  while (!stack.empty()) {
    if (text.size() > max_length) return text + "...";
    const UOp& node = *stack.back().node;
    const size_t next = stack.back().next_source++;
    const size_t count = IsSplat(node) ? 1 : node.sources().size();
    absl::StrAppend(&text, Punctuation(node, next, count));
    if (next == count) {
      stack.pop_back();
    } else {
      open(node.source(next));
    }
  }
  return text;
}

std::ostream& operator<<(std::ostream& out, const UOp& u) { return out << ToString(u); }

std::ostream& operator<<(std::ostream& out, const DType& dtype) { return out << dtype.ToString(); }

std::ostream& operator<<(std::ostream& out, const Scalar& value) { return out << value.ToString(); }

}  // namespace uopd
