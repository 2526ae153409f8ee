#include <string>
#include <variant>

#include "engine/ir/build_value.h"
#include "engine/ir/numbered_graph.h"
#include "proto/graph_codec.h"

namespace uopd {
namespace {

v1::Node::Op ToWire(Op op) { return static_cast<v1::Node::Op>(op); }
v1::ScalarType ToWire(ScalarType type) { return static_cast<v1::ScalarType>(type); }
v1::AddrSpace ToWire(AddrSpace space) { return static_cast<v1::AddrSpace>(space); }

void WriteAxes(const AxisSizes& axes, v1::AxisSizes& out) {
  for (const AxisSize& axis : axes) {
    v1::AxisSizes::Axis& item = *out.add_axes();
    item.set_id(axis.axis);
    item.set_size(axis.size);
  }
}

// Visits an Arg.
struct PayloadWriter {
  void operator()(std::monostate /*none*/) const {}
  void operator()(int64_t value) const { node.set_int_value(value); }
  void operator()(const Ints& ints) const { node.mutable_ints()->Add(ints.begin(), ints.end()); }
  void operator()(AddrSpace space) const { node.set_space(ToWire(space)); }
  void operator()(const AxisSizes& axes) const { WriteAxes(axes, *node.mutable_axes()); }

  void operator()(const std::string& text) const {
    u.is(Op::kBinary) ? node.set_data(text) : node.set_text(text);
  }

  void operator()(const Scalar& value) const {
    switch (value.kind()) {
      case Scalar::Kind::kBool:
        return node.set_bool_value(value.AsBool());
      case Scalar::Kind::kInt:
        return node.set_int_value(value.AsInt());
      case Scalar::Kind::kUInt:
        return node.set_uint_value(value.bits());
      case Scalar::Kind::kFloat:
        return node.set_float_value(value.AsFloat());
    }
  }

  void operator()(const Scalars& scalars) const {
    v1::Values& values = *node.mutable_values();
    for (const Scalar& value : scalars) {
      if (value.kind() == Scalar::Kind::kBool) values.add_bools(value.AsBool());
      if (value.kind() == Scalar::Kind::kInt) values.add_ints(value.AsInt());
      if (value.kind() == Scalar::Kind::kUInt) values.add_uints(value.bits());
      if (value.kind() == Scalar::Kind::kFloat) values.add_floats(value.AsFloat());
    }
  }

  void operator()(const ParamArg& arg) const {
    v1::Param& param = *node.mutable_param();
    param.set_slot(arg.slot);
    param.set_size(u.dtype().ptr_size());
    param.set_alias_group(arg.alias_group);
    param.set_device(arg.device);
  }

  void operator()(const VarArg& arg) const {
    v1::Var& var = *node.mutable_var();
    var.set_name(arg.name);
    var.set_min(arg.min);
    var.set_max(arg.max);
    if (arg.slot != -1) var.set_slot(arg.slot);
  }

  void operator()(const RangeArg& arg) const {
    node.mutable_range()->set_id(arg.id);
    node.mutable_range()->set_type(static_cast<v1::Range::AxisType>(arg.type));
  }

  void operator()(const ReduceArg& arg) const {
    node.mutable_reduce()->set_op(ToWire(arg.op));
    node.mutable_reduce()->mutable_axes()->Add(arg.axes.begin(), arg.axes.end());
  }

  void operator()(const ViewArg& arg) const {
    node.mutable_view()->set_size(arg.size);
    node.mutable_view()->set_offset(arg.offset);
  }

  void operator()(const Hints& hints) const {
    v1::Hints& out = *node.mutable_hints();
    for (const Hint& hint : hints) {
      v1::Hints::Hint& item = *out.add_hints();
      item.set_step(hint.step);
      item.set_amount(hint.amount);
    }
  }

  void operator()(const WmmaArg& arg) const {
    v1::Wmma& wmma = *node.mutable_wmma();
    wmma.set_m(arg.m);
    wmma.set_n(arg.n);
    wmma.set_k(arg.k);
    wmma.set_threads(arg.threads);
    wmma.set_input_dtype(ToWire(arg.input));
    wmma.set_output_dtype(ToWire(arg.output));
    WriteAxes(arg.upcast_axes, *wmma.mutable_upcast_axes());
  }

  const UOp& u;
  v1::Node& node;
};

void WriteDType(const UOp& u, v1::Node& node) {
  const DType type = u.dtype();
  if (DeriveDType(u.op(), u.sources(), u.arg()) == type) return;
  node.set_dtype(ToWire(type.scalar()));
  if (type.lanes() != 1) node.set_lanes(type.lanes());
  const bool param_says_all =
      u.is({Op::kParam, Op::kRefparam, Op::kAlloc}) && type.addr_space() == AddrSpace::kGlobal;
  if (!type.is_ptr() || param_says_all) return;
  node.mutable_pointer()->set_size(type.ptr_size());
  node.mutable_pointer()->set_space(ToWire(type.addr_space()));
}

void WriteTag(const Tag& tag, v1::Node& node) {
  if (const auto* text = std::get_if<std::string>(&tag)) node.set_tag_text(*text);
  if (const auto* ints = std::get_if<Ints>(&tag)) {
    node.mutable_tag_ints()->mutable_values()->Add(ints->begin(), ints->end());
  }
}

void WriteNode(const NumberedGraph& graph, uint32_t number, v1::Node& node) {
  const UOp& u = graph.node(number);
  node.set_op(ToWire(u.op()));
  node.mutable_src()->Add(graph.sources(number).begin(), graph.sources(number).end());
  WriteDType(u, node);
  std::visit(PayloadWriter{u, node}, u.arg());
  WriteTag(u.tag(), node);
}

}  // namespace

v1::Graph EncodeGraph(const UOp& root) {
  const NumberedGraph graph(root);
  v1::Graph message;
  message.mutable_nodes()->Reserve(static_cast<int>(graph.size()));
  for (uint32_t number = 0; number < graph.size(); ++number) {
    WriteNode(graph, number, *message.add_nodes());
  }
  return message;
}

// Serialized messages, one after another, are the message with all their repeated fields.
std::string SerializeGraph(const UOp& root) {
  const NumberedGraph graph(root);
  std::string bytes;
  v1::Graph one_node;
  v1::Node& node = *one_node.add_nodes();
  for (uint32_t number = 0; number < graph.size(); ++number) {
    node.Clear();
    WriteNode(graph, number, node);
    one_node.AppendToString(&bytes);
  }
  return bytes;
}

}  // namespace uopd
