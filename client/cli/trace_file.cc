#include "client/cli/trace_file.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/report.h"
#include "client/cpp/file.h"

namespace uopd::cli {
namespace {

constexpr int kCompile = 1;
constexpr int kRun = 2;

}  // namespace

void TraceFile::AddSpan(int process, size_t lane, const std::string& name, double start,
                        double seconds) {
  absl::StrAppendFormat(
      &events_, ",\n{\"ph\":\"X\",\"pid\":%d,\"tid\":%d,\"name\":%s,\"ts\":%.3f,\"dur\":%.3f}",
      process, 1000 * process + lane, Cell::Text(name).json, 1e6 * start, 1e6 * seconds);
  end_ = std::max(end_, start + seconds);
}

void TraceFile::AddCompile(const v1::CompileResponse& response) {
  std::vector<v1::Span> spans(response.spans().begin(), response.spans().end());
  std::ranges::sort(spans, {}, &v1::Span::start_seconds);
  const double origin = end_;
  std::vector<double> lane_ends;
  for (const v1::Span& span : spans) {
    const auto is_free = [&](double end) { return end <= span.start_seconds(); };
    const size_t lane = std::ranges::find_if(lane_ends, is_free) - lane_ends.begin();
    lane_ends.resize(std::max(lane_ends.size(), lane + 1));
    lane_ends[lane] = span.start_seconds() + span.seconds();
    AddSpan(kCompile, lane, span.name(), origin + span.start_seconds(), span.seconds());
  }
}

void TraceFile::AddRun(const std::vector<client::LaunchProfile>& launches) {
  for (const auto& launch : launches) AddSpan(kRun, 0, launch.name, end_, launch.seconds);
}

absl::Status TraceFile::Write(const std::string& path) const {
  constexpr char kName[] = R"({"ph":"M","pid":%d,"name":"process_name","args":{"name":"%s"}})";
  const std::string text =
      absl::StrCat("{\"traceEvents\":[\n", absl::StrFormat(kName, kCompile, "compile"), ",\n",
                   absl::StrFormat(kName, kRun, "run"), events_, "\n]}\n");
  return client::WriteFile(path, [&](const client::ChunkSink& sink) { return sink(text); });
}

}  // namespace uopd::cli
