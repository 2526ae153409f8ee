#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/verify.h"
#include "engine/program/status_macros.h"
#include "proto/graph_codec.h"

namespace uopd {
namespace {

using Sources = absl::InlinedVector<UOp, 10>;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

template <typename... Parts>
absl::Status OverLimit(const Parts&... parts) {
  return absl::ResourceExhaustedError(absl::StrCat(parts...));
}

absl::Status AtNode(size_t position, const absl::Status& status) {
  return {status.code(), absl::StrCat("node ", position, ": ", status.message())};
}

// The wire's enums are open, and the engine's are narrower than they.
template <typename Enum>
absl::StatusOr<Enum> ToEnum(int number, bool (*is_valid)(int), absl::string_view noun) {
  if (!is_valid(number)) return Invalid("no ", noun, " has number ", number);
  return static_cast<Enum>(number);
}

absl::StatusOr<Op> ToOp(int number) {
  if (number == v1::Node::OP_UNSPECIFIED) return Invalid("an op is missing");
  return ToEnum<Op>(number, v1::Node::Op_IsValid, "op");
}

absl::StatusOr<ScalarType> ToScalarType(int number) {
  return ToEnum<ScalarType>(number, v1::ScalarType_IsValid, "type");
}

absl::StatusOr<AddrSpace> ToAddrSpace(int number) {
  return ToEnum<AddrSpace>(number, v1::AddrSpace_IsValid, "address space");
}

template <typename List>
Ints ToInts(const List& list) {
  return {list.begin(), list.end()};
}

AxisSizes ToAxisSizes(const v1::AxisSizes& message) {
  AxisSizes axes;
  for (const auto& axis : message.axes()) axes.push_back({axis.id(), axis.size()});
  return axes;
}

absl::StatusOr<Arg> ToScalars(const v1::Values& values) {
  Scalars scalars;
  int lists = 0;
  const auto take = [&](const auto& list) {
    lists += !list.empty();
    scalars.insert(scalars.end(), list.begin(), list.end());
  };
  take(values.ints());
  take(values.floats());
  take(values.bools());
  take(values.uints());
  if (lists != 1) return Invalid("the values must be in exactly one list");
  return scalars;
}

absl::StatusOr<Arg> ToWmma(const v1::Wmma& wmma) {
  WmmaArg arg = {.m = wmma.m(), .n = wmma.n(), .k = wmma.k(), .threads = wmma.threads()};
  UOPD_ASSIGN_OR_RETURN(arg.input, ToScalarType(wmma.input_dtype()));
  UOPD_ASSIGN_OR_RETURN(arg.output, ToScalarType(wmma.output_dtype()));
  arg.upcast_axes = ToAxisSizes(wmma.upcast_axes());
  return arg;
}

absl::StatusOr<Arg> ArgOf(Op op, const v1::Node& node) {
  if (!node.ints().empty() && node.payload_case() != v1::Node::PAYLOAD_NOT_SET) {
    return Invalid("has both ints and another payload");
  }
  switch (node.payload_case()) {
    case v1::Node::kIntValue:
      return op == Op::kConst ? Arg(Scalar(node.int_value())) : Arg(node.int_value());
    case v1::Node::kFloatValue:
      return Scalar(node.float_value());
    case v1::Node::kBoolValue:
      return Scalar(node.bool_value());
    case v1::Node::kUintValue:
      return Scalar(node.uint_value());
    case v1::Node::kParam:
      return ParamArg{node.param().slot(), node.param().alias_group(), node.param().device()};
    case v1::Node::kReduce: {
      UOPD_ASSIGN_OR_RETURN(const Op combine, ToOp(node.reduce().op()));
      return ReduceArg{combine, ToInts(node.reduce().axes())};
    }
    case v1::Node::kVar: {
      const v1::Var& var = node.var();
      return VarArg{var.name(), var.has_slot() ? var.slot() : -1, var.min(), var.max()};
    }
    case v1::Node::kRange: {
      UOPD_ASSIGN_OR_RETURN(
          const AxisType type,
          ToEnum<AxisType>(node.range().type(), v1::Range::AxisType_IsValid, "axis type"));
      return RangeArg{node.range().id(), type};
    }
    case v1::Node::kView:
      return ViewArg{node.view().size(), node.view().offset()};
    case v1::Node::kText:
      return node.text();
    case v1::Node::kData:
      return node.data();
    case v1::Node::kValues:
      return ToScalars(node.values());
    case v1::Node::kHints: {
      Hints hints;
      for (const auto& hint : node.hints().hints()) hints.push_back({hint.step(), hint.amount()});
      return hints;
    }
    case v1::Node::kSpace:
      return ToAddrSpace(node.space());
    case v1::Node::kAxes:
      return ToAxisSizes(node.axes());
    case v1::Node::kWmma:
      return ToWmma(node.wmma());
    case v1::Node::PAYLOAD_NOT_SET:
      break;
  }
  if (!node.ints().empty() || InfoOf(op).arg == ArgKind::kInts) return ToInts(node.ints());
  return Arg();
}

Tag TagOf(const v1::Node& node) {
  if (node.has_tag_ints()) return ToInts(node.tag_ints().values());
  return node.has_tag_text() ? Tag(node.tag_text()) : Tag();
}

DType ConstantType(const Scalar& value) {
  constexpr DType kByKind[] = {dtypes::kBool, dtypes::kIndex, dtypes::kUInt64, dtypes::kFloat32};
  return kByKind[static_cast<int>(value.kind())];
}

// None where the op and its sources decide.
absl::StatusOr<std::optional<DType>> DTypeOf(Op op, const v1::Node& node, const Arg& arg) {
  if (!node.has_dtype()) {
    if (node.lanes() != 0 || node.has_pointer()) return Invalid("lanes and pointer need a dtype");
    if (const auto* value = std::get_if<Scalar>(&arg)) return ConstantType(*value);
    return std::nullopt;
  }
  UOPD_ASSIGN_OR_RETURN(const ScalarType scalar, ToScalarType(node.dtype()));
  if (node.lanes() > DType::kMaxLanes) {
    return Invalid("a vector has at most ", DType::kMaxLanes, " lanes, not ", node.lanes());
  }
  size_t lanes = std::max(1U, node.lanes());
  if (const auto* values = std::get_if<Scalars>(&arg); values != nullptr && node.lanes() == 0) {
    lanes = std::min<size_t>(values->size(), DType::kMaxLanes);
  }
  const DType type = DType(scalar).Vec(static_cast<int>(lanes));
  if (node.has_pointer()) {
    UOPD_ASSIGN_OR_RETURN(const AddrSpace space, ToAddrSpace(node.pointer().space()));
    return type.Ptr(node.pointer().size(), space);
  }
  if (node.has_param()) {
    const AddrSpace space = op == Op::kDefineLocal ? AddrSpace::kLocal
                            : op == Op::kDefineReg ? AddrSpace::kReg
                                                   : AddrSpace::kGlobal;
    return type.Ptr(node.param().size(), space);
  }
  if (op == Op::kBuffer) return type.Ptr(node.int_value());
  if (op == Op::kBufferView) return type.Ptr(node.view().size());
  if (op == Op::kBinary) return type.Ptr(std::ssize(node.data()) / std::max(1, type.bytes()));
  return type;
}

// A node's fields in the engine's terms, as yet unchecked.
struct Fields {
  Op op = Op::kNoop;
  std::optional<DType> dtype;
  Sources sources;
  Arg arg;
};

absl::Status ReadFields(const v1::Node& node, const UOps& earlier, Fields& fields) {
  UOPD_ASSIGN_OR_RETURN(fields.op, ToOp(node.op()));
  UOPD_ASSIGN_OR_RETURN(fields.arg, ArgOf(fields.op, node));
  UOPD_ASSIGN_OR_RETURN(fields.dtype, DTypeOf(fields.op, node, fields.arg));
  for (const uint32_t source : node.src()) {
    if (source >= earlier.size()) return Invalid("source ", source, " is not an earlier node");
    fields.sources.push_back(earlier[source]);
  }
  for (const auto* list : {&node.offsets(), &node.dims()}) {
    if (std::cmp_greater(list->size(), kMaxRank)) {
      return Invalid("a tensor has at most ", kMaxRank, " dimensions, not ", list->size());
    }
    for (const int64_t value : *list) fields.sources.push_back(IndexConst(value));
  }
  return absl::OkStatus();
}

bool IsOne(const UOp& dimension) { return ConstInt(dimension) == 1; }

// By numpy's rules. Dimensions that disagree are left for the elementwise op to report.
absl::Status Broadcast(Sources& operands) {
  size_t rank = 0;
  for (const UOp& operand : operands) rank = std::max(rank, operand.shape().size());
  absl::InlinedVector<const UOp*, 8> widest(rank);
  for (const UOp& operand : operands) {
    const size_t lead = rank - operand.shape().size();
    for (size_t i = lead; i < rank; ++i) {
      if (widest[i] == nullptr || IsOne(*widest[i])) widest[i] = &operand.shape()[i - lead];
    }
  }
  // `widest` points into the operands, which their replacements keep alive.
  for (UOp& operand : operands) {
    if (operand.shape().empty()) continue;
    if (operand.shape().size() < rank) {
      Sources reshape(1 + rank - operand.shape().size(), IndexConst(1));
      reshape[0] = operand;
      reshape.insert(reshape.end(), operand.shape().begin(), operand.shape().end());
      UOPD_ASSIGN_OR_RETURN(operand, TryMake(Op::kReshape, std::nullopt, reshape));
    }
    const UOpSpan shape = operand.shape();
    const auto stretches = [&](size_t i) { return IsOne(shape[i]) && !IsOne(*widest[i]); };
    size_t axis = 0;
    while (axis < rank && !stretches(axis)) ++axis;
    if (axis == rank) continue;
    Sources expand = {operand};
    for (size_t i = 0; i < rank; ++i) expand.push_back(stretches(i) ? *widest[i] : shape[i]);
    UOPD_ASSIGN_OR_RETURN(operand, TryMake(Op::kExpand, std::nullopt, expand));
  }
  return absl::OkStatus();
}

absl::Status CheckLimits(const UOp& u, const GraphLimits& limits) {
  if (u.is(kCustomCode) && !limits.allow_custom_code) {
    return Invalid(OpName(u.op()), " needs a daemon that was started with --allow_custom_code");
  }
  if (std::ssize(u.shape()) > limits.rank) {
    return OverLimit("rank ", u.shape().size(), " is over the limit of ", limits.rank,
                     " (--max_rank)");
  }
  const DType type = u.dtype();
  if (type.is_ptr() && type.ptr_size() > limits.buffer_bytes / std::max(1, type.bytes())) {
    return OverLimit("a buffer of ", type.ptr_size(), " ", type.base().ToString(),
                     " is over the limit of ", limits.buffer_bytes, " bytes (--max_tensor_bytes)");
  }
  return absl::OkStatus();
}

absl::StatusOr<UOp> DecodeNode(const v1::Node& node, const UOps& earlier,
                               const GraphLimits& limits) {
  Fields fields;
  UOPD_RETURN_IF_ERROR(ReadFields(node, earlier, fields));
  if (ops::kBroadcastable.contains(fields.op) &&
      std::ssize(fields.sources) == InfoOf(fields.op).min_sources) {
    UOPD_RETURN_IF_ERROR(Broadcast(fields.sources));
  }
  UOPD_ASSIGN_OR_RETURN(
      UOp u, TryMake(fields.op, fields.dtype, fields.sources, std::move(fields.arg), TagOf(node)));
  UOPD_RETURN_IF_ERROR(CheckLimits(u, limits));
  return u;
}

}  // namespace

absl::StatusOr<UOp> DecodeGraph(const v1::Graph& graph, const GraphLimits& limits) {
  UOPD_ASSIGN_OR_RETURN(const UOps nodes, DecodeNodes(graph, limits));
  return nodes.back();
}

absl::StatusOr<UOps> DecodeNodes(const v1::Graph& graph, const GraphLimits& limits) {
  if (graph.nodes().empty()) return Invalid("the graph has no nodes");
  if (graph.nodes_size() > limits.nodes) {
    return OverLimit("the graph has over ", limits.nodes, " nodes (--max_nodes)");
  }
  UOps nodes;
  nodes.reserve(graph.nodes_size());
  for (const v1::Node& node : graph.nodes()) {
    absl::StatusOr<UOp> decoded = DecodeNode(node, nodes, limits);
    if (!decoded.ok()) return AtNode(nodes.size(), decoded.status());
    nodes.push_back(*std::move(decoded));
  }
  UOp culprit;
  if (absl::Status status = VerifyGraph(nodes.back(), Stage::kTensor, &culprit); !status.ok()) {
    const auto found = std::ranges::find(nodes, culprit);
    return found == nodes.end() ? status : AtNode(found - nodes.begin(), status);
  }
  return nodes;
}

// Parses a node at a time, since the parsed Graph would be larger than the nodes.
absl::StatusOr<UOp> DecodeTrustedGraph(absl::string_view bytes) {
  using Wire = google::protobuf::internal::WireFormatLite;
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               static_cast<int>(bytes.size()));
  UOps nodes;
  v1::Node node;
  do {
    int size = 0;
    if (input.ReadTag() !=
            Wire::MakeTag(v1::Graph::kNodesFieldNumber, Wire::WIRETYPE_LENGTH_DELIMITED) ||
        !input.ReadVarintSizeAsInt(&size) || !input.Skip(size) ||
        !node.ParseFromArray(bytes.data() + input.CurrentPosition() - size, size)) {
      return absl::InternalError("an encoded graph does not parse");
    }
    Fields fields;
    UOPD_RETURN_IF_ERROR(ReadFields(node, nodes, fields));
    if (!fields.dtype) fields.dtype = DeriveDType(fields.op, fields.sources, fields.arg);
    nodes.push_back(UOp::Make(fields.op, fields.dtype.value(), fields.sources,
                              std::move(fields.arg), TagOf(node)));
  } while (input.CurrentPosition() < std::ssize(bytes));
  return nodes.back();
}

}  // namespace uopd
