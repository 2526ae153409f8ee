#include "tests/fuzz/graph_mutator.h"

#include <google/protobuf/reflection.h>

#include <limits>
#include <vector>

#include "engine/ir/traverse.h"
#include "proto/graph_codec.h"
#include "tests/compiler/op_cases.h"
#include "tests/reference/random_graph.h"

namespace uopd::reference {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

int64_t Number(Draws& draws) {
  constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  if (draws.Percent(75)) return draws.Between(-1, 8);
  if (draws.Percent(25)) return draws.Pick({kMax, -kMax - 1, -kMax});
  return (int64_t{1} << draws.Between(4, 62)) + draws.Between(-1, 1);
}

template <typename T>
void Put(Message& message, const FieldDescriptor* field, Draws& draws, T value,
         void (Reflection::*set)(Message*, const FieldDescriptor*, T) const) {
  const Reflection* reflection = message.GetReflection();
  if (!field->is_repeated()) return (reflection->*set)(&message, field, value);
  const auto list = reflection->GetMutableRepeatedFieldRef<T>(&message, field);
  if (list.empty() || draws.Percent(25)) return list.Add(value);
  list.Set(static_cast<int>(draws.Below(list.size())), value);
}

void MutateField(Message& message, Draws& draws) {
  const Reflection* reflection = message.GetReflection();
  std::vector<const FieldDescriptor*> present;
  reflection->ListFields(message, &present);
  const auto* type = message.GetDescriptor();
  const FieldDescriptor* field =
      !present.empty() && draws.Percent(80)
          ? draws.Pick(present)
          : type->field(static_cast<int>(draws.Below(type->field_count())));
  if (draws.Percent(10)) return reflection->ClearField(&message, field);
  const int64_t number = Number(draws);
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return Put<int32_t>(message, field, draws, number, &Reflection::SetInt32);
    case FieldDescriptor::CPPTYPE_UINT32:
      return Put<uint32_t>(message, field, draws, number, &Reflection::SetUInt32);
    case FieldDescriptor::CPPTYPE_INT64:
      return Put<int64_t>(message, field, draws, number, &Reflection::SetInt64);
    case FieldDescriptor::CPPTYPE_UINT64:
      return Put<uint64_t>(message, field, draws, number, &Reflection::SetUInt64);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return Put<double>(message, field, draws, 1 / static_cast<double>(number),
                         &Reflection::SetDouble);
    case FieldDescriptor::CPPTYPE_BOOL:
      return Put<bool>(message, field, draws, number % 2 == 0, &Reflection::SetBool);
    case FieldDescriptor::CPPTYPE_ENUM:
      return reflection->SetEnumValue(
          &message, field, static_cast<int>(draws.Between(0, field->enum_type()->value_count())));
    case FieldDescriptor::CPPTYPE_STRING:
      return reflection->SetString(&message, field, std::string(draws.Below(9), 'n'));
    default:
      return MutateField(field->is_repeated() ? *reflection->AddMessage(&message, field)
                                              : *reflection->MutableMessage(&message, field),
                         draws);
  }
}

// Puts `node` at `position`, and moves later references along.
void Insert(v1::Graph& graph, int position, const v1::Node& node) {
  for (v1::Node& later : *graph.mutable_nodes()) {
    for (uint32_t& source : *later.mutable_src())
      source += std::cmp_greater_equal(source, position);
  }
  *graph.add_nodes() = node;
  for (int i = graph.nodes_size() - 1; i > position; --i)
    graph.mutable_nodes()->SwapElements(i, i - 1);
}

}  // namespace

v1::Graph SeedGraph(Draws& draws) {
  static const auto* const kHandWritten = [] {
    auto* graphs = new std::vector<v1::Graph>;
    for (const OpCase& item : ExecutableCases()) {
      if (!item.answer.empty()) graphs->push_back(EncodeGraph(item.example.graph));
    }
    return graphs;
  }();
  if (draws.Percent(50)) return draws.Pick(*kHandWritten);
  while (true) {
    const UOp graph = RandomExample(draws.Bits()).graph;
    if (NodeCount(graph) < 60) return EncodeGraph(graph);
  }
}

void Mutate(v1::Graph& graph, Draws& draws) {
  if (graph.nodes_size() < 2) {
    graph = SeedGraph(draws);
    return;
  }
  const auto position = static_cast<int>(draws.Between(1, graph.nodes_size() - 1));
  v1::Node& node = *graph.mutable_nodes(position);
  const size_t kind = node.src().empty() ? 0 : draws.Below(4);
  if (kind < 2)
    return MutateField(*graph.mutable_nodes(position - (draws.Percent(10) ? 1 : 0)), draws);
  uint32_t& source = node.mutable_src()->at(static_cast<int>(draws.Below(node.src_size())));
  if (kind == 2) {
    source = draws.Below(position);
    return;
  }
  // Puts a node from this graph or from another on one edge.
  const v1::Graph donor = draws.Percent(50) ? graph : SeedGraph(draws);
  v1::Node between = donor.nodes(static_cast<int>(draws.Below(donor.nodes_size())));
  for (uint32_t& operand : *between.mutable_src()) {
    operand = draws.Percent(50) ? source : draws.Below(position);
  }
  if (!between.src().empty()) between.set_src(0, source);
  Insert(graph, position, between);
  source = position;
}

}  // namespace uopd::reference
