#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/commands.h"
#include "client/cli/parameters.h"
#include "client/cli/report.h"
#include "client/cli/selftest_graphs.h"
#include "client/cpp/file.h"
#include "engine/program/status_macros.h"
#include "proto/graph_codec.h"

namespace uopd::cli {
namespace {

constexpr int kTimedRuns = 3;

struct Outcome {
  std::vector<float> values;
  double seconds = HUGE_VAL;  // Of the fastest run.
};

int64_t BytesOf(DType pointer) { return pointer.ptr_size() * pointer.bytes(); }

absl::StatusOr<Outcome> RunOn(client::Session& session, const SelftestGraph& graph, int runs) {
  UOPD_ASSIGN_OR_RETURN(const auto function, session.Compile(EncodeGraph(graph.sink)));
  std::vector<std::unique_ptr<client::Buffer>> buffers(graph.parameters.size());
  std::vector<client::Argument> arguments;
  for (size_t i = 0; i < buffers.size(); ++i) {
    Parameter parameter;
    parameter.dtype = graph.parameters[i].base();
    parameter.bytes = BytesOf(graph.parameters[i]);
    UOPD_ASSIGN_OR_RETURN(buffers[i], session.Allocate(parameter.bytes));
    UOPD_RETURN_IF_ERROR(buffers[i]->Write(0, MakeUpInput(parameter, i)));
    arguments.push_back({buffers[i].get()});
  }
  Outcome outcome = {.values = std::vector<float>(graph.parameters.back().ptr_size())};
  for (int run = 0; run < runs; ++run) {
    UOPD_ASSIGN_OR_RETURN(const double seconds, function->Run(arguments));
    outcome.seconds = std::min(outcome.seconds, seconds);
  }
  UOPD_RETURN_IF_ERROR(buffers.back()->Read(
      0, {reinterpret_cast<char*>(outcome.values.data()), outcome.values.size() * sizeof(float)}));
  return outcome;
}

// Inputs are positive, so nothing cancels and a relative tolerance suits every element. Tensor
// cores leave out the rounding of each 16-bit product.
int64_t CountWrong(const SelftestGraph& graph, const Outcome& actual, const Outcome& expected) {
  const double tolerance = graph.parameters[0].bytes() == 2 ? 0x1p-8 : 1e-4;
  int64_t wrong = 0;
  for (size_t i = 0; i < expected.values.size(); ++i) {
    wrong += !(std::abs(actual.values[i] - expected.values[i]) <= tolerance * expected.values[i]);
  }
  return wrong;
}

absl::Status Save(const SelftestGraph& graph, const std::string& folder) {
  return client::WriteFile(absl::StrCat(folder, "/", graph.name, ".pb"),
                           [&](const client::ChunkSink& sink) {
                             return sink(EncodeGraph(graph.sink).SerializeAsString());
                           });
}

}  // namespace

absl::Status Selftest(const CommandLine& line) {
  UOPD_ASSIGN_OR_RETURN(const int side, line.GetCount("size", 1024));
  if (side % 32 != 0 || side > 16384) {
    return absl::InvalidArgumentError("--size must be a multiple of 32, up to 16384");
  }
  UOPD_ASSIGN_OR_RETURN(const std::unique_ptr<client::Session> device, OpenSession(line));
  UOPD_ASSIGN_OR_RETURN(const client::Client client, Connect(line));
  UOPD_ASSIGN_OR_RETURN(const std::unique_ptr<client::Session> cpu, client.OpenSession());

  std::vector<Record> records;
  int failures = 0;
  for (const SelftestGraph& graph : SelftestGraphs(side)) {
    UOPD_ASSIGN_OR_RETURN(const Outcome expected, RunOn(*cpu, graph, 1));
    const absl::StatusOr<Outcome> actual = RunOn(*device, graph, 1 + kTimedRuns);
    std::string result = actual.status().ToString();
    if (actual.ok()) {
      const int64_t wrong = CountWrong(graph, *actual, expected);
      result = wrong == 0 ? "ok" : absl::StrCat(wrong, " of ", expected.values.size(), " differ");
    }
    failures += result != "ok";
    if (result != "ok" && line.Has("output")) {
      UOPD_RETURN_IF_ERROR(Save(graph, line.Get("output")));
    }
    double bytes = 0;
    for (const DType parameter : graph.parameters) bytes += static_cast<double>(BytesOf(parameter));
    const double seconds = actual.ok() ? actual->seconds : 0;
    const double per_nanosecond = seconds > 0 ? 1e-9 / seconds : 0;
    records.push_back({{"graph", Cell::Text(graph.name)},
                       {"ms", Cell::Decimal(1e3 * seconds, 3)},
                       {"GFLOP/s", Cell::Decimal(graph.flops * per_nanosecond, 1)},
                       {"GB/s", Cell::Decimal(bytes * per_nanosecond, 1)},
                       {"result", Cell::Text(result)}});
  }
  PrintTable(records, line.Has("json"));
  if (failures == 0) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat(failures, " of ", records.size(), " graphs failed"));
}

}  // namespace uopd::cli
