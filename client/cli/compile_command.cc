#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/commands.h"
#include "client/cli/graph_file.h"
#include "client/cli/report.h"
#include "client/cli/trace_file.h"
#include "client/cpp/file.h"
#include "engine/program/serialize.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/cpu/host.h"

namespace uopd::cli {
namespace {

// The work of some launches. Sums stop at the largest int64.
struct Work {
  void Add(const Kernel& launched) {
    ++launches;
    flops += std::clamp<int64_t>(launched.flops, 0, INT64_MAX - flops);
    bytes += std::clamp<int64_t>(launched.bytes_accessed, 0, INT64_MAX - bytes);
  }

  std::string kernel;
  int64_t launches = 0;
  int64_t flops = 0;
  int64_t bytes = 0;
};

// A row for each kernel, with the one that moves the most bytes first.
std::vector<Record> KernelTable(const Program& program) {
  std::vector<Work> kernels;
  kernels.reserve(program.kernels.size());
  for (const Kernel& kernel : program.kernels) kernels.push_back({kernel.name});
  for (const Launch& launch : program.launches) {
    kernels[launch.kernel].Add(program.kernels[launch.kernel]);
  }
  std::ranges::sort(kernels, {},
                    [](const Work& work) { return std::pair(-work.bytes, work.kernel); });
  std::vector<Record> rows;
  rows.reserve(kernels.size());
  for (const Work& work : kernels) {
    rows.push_back({{"launches", Cell::Number(work.launches)},
                    {"flops", Cell::Number(work.flops)},
                    {"bytes_accessed", Cell::Bytes(work.bytes)},
                    {"name", Cell::Text(work.kernel)}});
  }
  return rows;
}

Record Summary(const std::string& path, const v1::CompileResponse& response,
               const Program& program) {
  Work total;
  for (const Launch& launch : program.launches) total.Add(program.kernels[launch.kernel]);
  const std::string& origin = v1::CompileResponse::Origin_Name(response.origin());
  return {{"graph", Cell::Text(path)},
          {"key", Cell::ShortKey(response.key())},
          {"target", Cell::Text(program.target.name)},
          {"origin", Cell::Text(absl::AsciiStrToLower(origin))},
          {"kernels", Cell::Number(std::ssize(program.kernels))},
          {"kernels_compiled", Cell::Number(response.kernels_compiled())},
          {"launches", Cell::Number(total.launches)},
          {"flops", Cell::Number(total.flops)},
          {"bytes_accessed", Cell::Bytes(total.bytes)},
          {"peak_bytes", Cell::Bytes(program.arena_bytes)}};
}

}  // namespace

absl::Status Compile(const CommandLine& line) {
  UOPD_ASSIGN_OR_RETURN(const client::Client client, Connect(line));
  std::vector<std::string> targets =
      absl::StrSplit(absl::StrJoin(line.GetAll("target"), ","), ',', absl::SkipEmpty());
  if (targets.empty()) targets.push_back(HostTargetId().name);
  v1::CompileRequest request;
  request.mutable_options()->set_stable_sigmoid(line.Has("stable_sigmoid"));
  request.mutable_options()->set_tf32(line.Has("tf32"));
  const bool json = line.Has("json");
  std::vector<Record> summaries;
  std::vector<std::pair<std::string, std::vector<Record>>> tables;
  TraceFile trace;
  for (const std::string& path : line.operands()) {
    UOPD_ASSIGN_OR_RETURN(*request.mutable_graph(), ReadGraphFile(path));
    request.mutable_graph()->clear_origins();  // The request is then the same as a job's.
    for (const std::string& target : targets) {
      request.set_target(target);
      const absl::StatusOr<v1::CompileResponse> response = client.Compile(request);
      if (!response.ok()) return client::AboutFile(path, response.status());
      trace.AddCompile(*response);
      UOPD_ASSIGN_OR_RETURN(const Program program, DeserializeProgram(response->program()));
      Record& summary = summaries.emplace_back(Summary(path, *response, program));
      if (json) {
        summary.emplace_back("by_kernel", Cell{.json = ToJson(KernelTable(program))});
      } else {
        tables.emplace_back(Printable(absl::StrCat(path, " for ", target)), KernelTable(program));
      }
    }
  }
  PrintTable(summaries, json);
  for (const auto& [title, rows] : tables) {
    absl::PrintF("\n%s:\n", title);
    PrintTable(rows, /*json=*/false);
  }
  return line.Has("trace") ? trace.Write(line.Get("trace")) : absl::OkStatus();
}

}  // namespace uopd::cli
