#include <cstring>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands.h"
#include "client/cli/graph_file.h"
#include "client/cli/parameters.h"
#include "client/cli/profile.h"
#include "client/cli/trace_file.h"
#include "client/cpp/file.h"
#include "engine/ir/float_format.h"
#include "engine/program/status_macros.h"

namespace uopd::cli {
namespace {

std::string FormatElement(const char* element, DType dtype) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, dtype.bytes());
  if (dtype.is_bool()) return bits != 0 ? "true" : "false";
  if (dtype.is_float()) return absl::StrFormat("%.8g", DecodeFloat(bits, dtype.scalar()));
  if (dtype.is_unsigned()) return absl::StrCat(bits);
  const int spare = 64 - 8 * dtype.bytes();
  return absl::StrCat(static_cast<int64_t>(bits << spare) >> spare);
}

void PrintOutput(const Parameter& parameter, size_t position, absl::string_view data) {
  constexpr int64_t kShownAtEachEnd = 16;
  const int64_t step = parameter.dtype.bytes();
  const int64_t count = data.empty() ? 0 : std::ssize(data) / step;
  absl::PrintF("%d: %s %s", position, parameter.dtype.ToString(), FormatShape(parameter.shape));
  for (int64_t i = 0; i < count; ++i) {
    if (i == kShownAtEachEnd && count > 2 * kShownAtEachEnd) {
      absl::PrintF(" ...");
      i = count - kShownAtEachEnd;
    }
    absl::PrintF(" %s", FormatElement(&data[i * step], parameter.dtype));
  }
  absl::PrintF("\n");
}

// A program with its buffers.
class Job {
 public:
  Job(const client::Function& function, std::vector<Parameter> parameters,
      std::vector<int64_t> variables)
      : function_(function), parameters_(std::move(parameters)), variables_(std::move(variables)) {}

  absl::Status Load(client::Session& session, bool make_up_inputs) {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const Parameter& parameter = parameters_[i];
      std::string data;
      const bool make_up = make_up_inputs && parameter.input_path.empty();
      if (parameter.is_input && !make_up) {
        UOPD_ASSIGN_OR_RETURN(data, ReadInput(parameter, i));
      }
      const v1::Signature& signature = function_.description().signature();
      const uint32_t device = signature.parameters(static_cast<int>(i)).device();
      UOPD_ASSIGN_OR_RETURN(buffers_.emplace_back(), session.AllocateOn(device, parameter.bytes));
      arguments_.push_back({buffers_[i].get()});
      if (parameter.is_input && make_up) data = MakeUpInput(parameter, i);
      UOPD_RETURN_IF_ERROR(buffers_[i]->Write(0, data));
    }
    return absl::OkStatus();
  }

  absl::Status Run(std::vector<client::LaunchProfile>* profile) const {
    return function_.Run(arguments_, variables_, profile).status();
  }

  // Saves the outputs that have files and, with `print`, prints the others.
  absl::Status Deliver(bool print) const {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const Parameter& parameter = parameters_[i];
      if (!parameter.is_output || (parameter.output_path.empty() && !print)) continue;
      Array array = {NpyKind(parameter.dtype), parameter.shape, std::string(parameter.bytes, 0)};
      UOPD_RETURN_IF_ERROR(buffers_[i]->Read(0, absl::MakeSpan(array.data)));
      if (parameter.output_path.empty()) {
        PrintOutput(parameter, i, array.data);
      } else {
        UOPD_RETURN_IF_ERROR(WriteNpy(parameter.output_path, array));
      }
    }
    return absl::OkStatus();
  }

 private:
  const client::Function& function_;
  std::vector<Parameter> parameters_;
  std::vector<int64_t> variables_;
  std::vector<std::unique_ptr<client::Buffer>> buffers_;
  std::vector<client::Argument> arguments_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<client::Session>> OpenSession(const CommandLine& line) {
  UOPD_ASSIGN_OR_RETURN(client::SessionOptions options, client::SessionOptionsFromEnvironment());
  if (line.Has("execute")) {
    UOPD_ASSIGN_OR_RETURN(options.placement, client::ParsePlacement(line.Get("execute")));
  }
  options.device = line.Get("device", options.device);
  options.target = line.Get("target", options.target);
  UOPD_ASSIGN_OR_RETURN(options.threads, line.GetCount("threads", options.threads));
  UOPD_ASSIGN_OR_RETURN(const client::Client client, Connect(line));
  return client.OpenSession(options);
}

absl::Status Run(const CommandLine& line) {
  const bool profile = line.Has("profile");
  if (line.Has("repeat") && !profile) return absl::InvalidArgumentError("--repeat needs --profile");
  UOPD_ASSIGN_OR_RETURN(const int repeat, line.GetCount("repeat", 10));
  const std::string& path = line.operands().front();
  UOPD_ASSIGN_OR_RETURN(const v1::Graph graph, ReadGraphFile(path));
  UOPD_ASSIGN_OR_RETURN(const std::unique_ptr<client::Session> session, OpenSession(line));

  v1::CompileOptions options;
  options.set_stable_sigmoid(line.Has("stable_sigmoid"));
  options.set_tf32(line.Has("tf32"));
  const auto function = session->Compile(graph, options);
  if (!function.ok()) return client::AboutFile(path, function.status());
  const v1::Signature& signature = (*function)->description().signature();
  const std::vector<std::string> inputs(line.operands().begin() + 1, line.operands().end());
  UOPD_ASSIGN_OR_RETURN(std::vector<Parameter> parameters,
                        MatchParameters(graph, signature, inputs, line.GetAll("output")));
  UOPD_ASSIGN_OR_RETURN(std::vector<int64_t> variables,
                        MatchVariables(signature, line.GetAll("var")));

  Job job(**function, std::move(parameters), std::move(variables));
  UOPD_RETURN_IF_ERROR(job.Load(*session, line.Has("random")));
  // The outputs are those of the first run, which a profile leaves out: it faults the pages in.
  std::vector<client::LaunchProfile> first;
  UOPD_RETURN_IF_ERROR(job.Run(profile || line.Has("trace") ? &first : nullptr));
  if (line.Has("trace")) {
    TraceFile trace;
    trace.AddCompile((*function)->description());
    trace.AddRun(first);
    UOPD_RETURN_IF_ERROR(trace.Write(line.Get("trace")));
  }
  UOPD_RETURN_IF_ERROR(job.Deliver(/*print=*/!profile && !line.Has("output")));
  if (!profile) return absl::OkStatus();
  std::vector<std::vector<client::LaunchProfile>> runs(repeat);
  for (auto& run : runs) UOPD_RETURN_IF_ERROR(job.Run(&run));
  PrintProfile(runs);
  return absl::OkStatus();
}

}  // namespace uopd::cli
