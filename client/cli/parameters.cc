#include "client/cli/parameters.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "engine/ir/float_format.h"
#include "engine/program/status_macros.h"

namespace uopd::cli {
namespace {

using Shape = std::vector<int64_t>;

// For each parameter, the constant shapes that the graph reshapes it to.
std::vector<std::set<Shape>> FindViews(const v1::Graph& graph, const v1::Signature& signature) {
  const auto position_of = [&](const v1::Node& node) -> int {
    if (node.op() == v1::Node::PARAM) return node.param().slot();
    if (node.op() != v1::Node::BUFFER) return -1;
    const int64_t unique = graph.nodes(static_cast<int>(node.src(0))).int_value();
    const auto found = std::ranges::find_if(signature.parameters(), [&](const auto& parameter) {
      return parameter.has_buffer() && parameter.buffer() == unique;
    });
    return static_cast<int>(found - signature.parameters().begin());
  };
  std::vector<std::set<Shape>> views(signature.parameters_size());
  for (const v1::Node& node : graph.nodes()) {
    if (node.op() != v1::Node::RESHAPE || node.src_size() != 1) continue;
    const int position = position_of(graph.nodes(static_cast<int>(node.src(0))));
    if (position < 0 || position >= std::ssize(views)) continue;
    views[position].emplace(node.dims().begin(), node.dims().end());
  }
  return views;
}

Parameter Describe(const v1::Signature::Parameter& given, const std::set<Shape>& views) {
  Parameter parameter = {
      .dtype = DType(ScalarTypeFromName(given.dtype()).value_or(ScalarType::kVoid)),
      .bytes = static_cast<int64_t>(given.bytes()),
      .is_input = given.bytes() > 0 && (given.read() || !given.written()),
      .is_output = given.written()};
  const int64_t elements = parameter.bytes / std::max(parameter.dtype.bytes(), 1);
  parameter.shape = views.size() == 1 ? *views.begin() : Shape{elements};
  // A called sub-graph numbers its own parameters, so a view may be of some other buffer.
  int64_t viewed = 1;
  for (const int64_t size : parameter.shape) viewed *= size;
  if (viewed != elements) parameter.shape = {elements};
  return parameter;
}

absl::Status AssignPaths(const std::vector<std::string>& words, const char* role,
                         bool Parameter::* has_role, std::string Parameter::* path,
                         std::vector<Parameter>& parameters) {
  std::vector<std::string> unplaced;
  for (const std::string& word : words) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(word, absl::MaxSplits('=', 1));
    size_t position = 0;
    if (word.empty()) return absl::InvalidArgumentError(absl::StrCat("an ", role, " has no path"));
    if (parts.second.empty() || !absl::SimpleAtoi(parts.first, &position)) {
      unplaced.push_back(word);
    } else if (position >= parameters.size() || !(parameters[position].*has_role)) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%s: parameter %d is not an %s of this graph", word, position, role));
    } else if (!std::exchange(parameters[position].*path, parts.second).empty()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("parameter %d is given twice as an %s", position, role));
    }
  }
  auto next = unplaced.begin();
  for (Parameter& parameter : parameters) {
    if (next != unplaced.end() && parameter.*has_role && (parameter.*path).empty()) {
      parameter.*path = *next++;
    }
  }
  if (next == unplaced.end()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("%s: one %s too many; the graph has %d", *next, role,
                      std::ranges::count(parameters, true, has_role)));
}

// Parameters are flat, so any shape of the right size would do. But (3, 2) for (2, 3) is a mistake.
bool IsMisshapen(Shape given, Shape viewed) {
  std::erase(given, 1);
  std::erase(viewed, 1);
  return given.size() == viewed.size() && given != viewed;
}

}  // namespace

absl::StatusOr<std::vector<Parameter>> MatchParameters(const v1::Graph& graph,
                                                       const v1::Signature& signature,
                                                       const std::vector<std::string>& inputs,
                                                       const std::vector<std::string>& outputs) {
  const std::vector<std::set<Shape>> views = FindViews(graph, signature);
  std::vector<Parameter> parameters;
  for (const v1::Signature::Parameter& given : signature.parameters()) {
    parameters.push_back(Describe(given, views[parameters.size()]));
  }
  UOPD_RETURN_IF_ERROR(
      AssignPaths(inputs, "input", &Parameter::is_input, &Parameter::input_path, parameters));
  UOPD_RETURN_IF_ERROR(
      AssignPaths(outputs, "output", &Parameter::is_output, &Parameter::output_path, parameters));
  std::set<std::string> written;
  for (const Parameter& parameter : parameters) {
    if (!parameter.output_path.empty() && !written.insert(parameter.output_path).second) {
      return absl::InvalidArgumentError(parameter.output_path + " is named for two outputs");
    }
  }
  return parameters;
}

absl::StatusOr<std::string> ReadInput(const Parameter& parameter, size_t position) {
  const std::string wanted = absl::StrFormat(
      "parameter %d is %s %s", position, parameter.dtype.ToString(), FormatShape(parameter.shape));
  if (parameter.input_path.empty()) {
    return absl::InvalidArgumentError(wanted + " and has no input; give a .npy file or --random");
  }
  UOPD_ASSIGN_OR_RETURN(Array array, ReadNpy(parameter.input_path));
  if (array.kind != NpyKind(parameter.dtype) || std::ssize(array.data) != parameter.bytes ||
      IsMisshapen(array.shape, parameter.shape)) {
    return absl::InvalidArgumentError(absl::StrCat(parameter.input_path, " holds ",
                                                   NpyKindName(array.kind), " ",
                                                   FormatShape(array.shape), ", but ", wanted));
  }
  return std::move(array.data);
}

std::string MakeUpInput(const Parameter& parameter, size_t position) {
  const DType dtype = parameter.dtype;
  std::mt19937_64 random(position);
  std::string data(parameter.bytes, '\0');
  for (int64_t offset = 0; offset < parameter.bytes; offset += dtype.bytes()) {
    const uint64_t draw = random() % 256;  // Few enough bits that bfloat16 is exact.
    const uint64_t bits = dtype.is_float()
                              ? EncodeFloat(static_cast<double>(draw) / 256, dtype.scalar())
                              : draw % (dtype.is_bool() ? 2 : 8);
    std::memcpy(&data[offset], &bits, dtype.bytes());
  }
  return data;
}

absl::StatusOr<std::vector<int64_t>> MatchVariables(const v1::Signature& signature,
                                                    const std::vector<std::string>& settings) {
  auto variables = signature.variables();
  for (const std::string& setting : settings) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(setting, absl::MaxSplits('=', 1));
    int64_t value = 0;
    if (parts.first.empty() || !absl::SimpleAtoi(parts.second, &value)) {
      return absl::InvalidArgumentError(absl::StrCat("--var=", setting, " is not NAME=INTEGER"));
    }
    bool found = false;
    for (int i = 0; i < variables.size(); ++i) {
      if (parts.first != variables[i].name() && parts.first != absl::StrCat(i)) continue;
      variables[i].set_value(value);
      found = true;
    }
    if (!found) return absl::InvalidArgumentError("the graph has no variable " + parts.first);
  }
  std::vector<int64_t> values;
  for (const v1::Signature::Variable& variable : variables) {
    if (!variable.has_value() && variable.min() != variable.max()) {
      const std::string name =
          variable.name().empty() ? absl::StrCat(values.size()) : variable.name();
      return absl::InvalidArgumentError(absl::StrFormat("give --var=%s=VALUE, from %d to %d", name,
                                                        variable.min(), variable.max()));
    }
    values.push_back(variable.has_value() ? variable.value() : variable.min());
  }
  return values;
}

}  // namespace uopd::cli
