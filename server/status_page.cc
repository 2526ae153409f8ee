#include "server/status_page.h"

#include <map>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"
#include "server/tuning/hot_kernels.h"

namespace uopd {
namespace {

using Row = std::vector<std::string>;

constexpr size_t kRows = 20;
constexpr size_t kLongestUnbroken = 32;
constexpr char kHead[] = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta http-equiv="refresh" content="10">
<meta name="viewport" content="width=device-width"><title>uopd</title>
<style>
:root { color-scheme: light dark; font: 14px/1.4 system-ui, sans-serif }
body { max-width: 72em; margin: 1.5em auto; padding: 0 1em }
h2 { font-size: 1.1em; margin: 1.6em 0 .4em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .2em 1.5em .2em 0; border-bottom: 1px solid #8884; white-space: nowrap }
td.long { white-space: normal; overflow-wrap: anywhere }
</style>
<h1>uopd</h1><a href="metrics">Metrics</a>
)";

std::string Escaped(absl::string_view text) {
  std::string visible;
  for (const char c : text) {
    visible += absl::ascii_iscntrl(c) ? absl::CHexEscape({&c, 1}) : std::string(1, c);
  }
  return absl::StrReplaceAll(visible, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
}

std::string Table(absl::string_view title, const Row& heading, const std::vector<Row>& rows) {
  std::string html = absl::StrCat("<h2>", title, "</h2>\n");
  if (rows.empty()) return html + "<p>None.</p>\n";
  html += "<table><tr>";
  for (const std::string& name : heading) absl::StrAppend(&html, "<th>", name);
  for (const Row& row : rows) {
    html += "\n<tr>";
    for (const std::string& cell : row) {
      absl::StrAppend(&html, cell.size() > kLongestUnbroken ? "<td class=long>" : "<td>",
                      Escaped(cell));
    }
  }
  return html + "</table>\n";
}

std::string Percent(double part, double whole) {
  return whole > 0 ? absl::StrFormat("%.1f%%", 100 * part / whole) : "";
}

std::string ShortKey(absl::string_view key) { return absl::BytesToHexString(key.substr(0, 6)); }

std::string HitRates(const std::map<std::string, int64_t>& values) {
  std::vector<Row> rows;
  for (const std::string noun : {"program", "kernel"}) {
    const auto hits = static_cast<double>(values.at(noun + "_hits"));
    Row& row = rows.emplace_back(
        Row{noun + "s", Percent(hits, hits + static_cast<double>(values.at(noun + "s_compiled")))});
    for (const char* figure : {"_hits_memory", "_hits_disk", "_hits_shared", "s_compiled"}) {
      row.push_back(absl::StrCat(values.at(noun + figure)));
    }
  }
  return Table("Cache", {"", "Hit rate", "Memory", "Disk", "Shared", "Compiled"}, rows);
}

std::string Workers(const std::vector<v1::Worker>& workers) {
  std::vector<Row> rows;
  rows.reserve(workers.size());
  for (const v1::Worker& worker : workers) {
    rows.push_back({worker.name(), worker.device_model(), worker.target(),
                    absl::StrCat(worker.sessions()), absl::StrCat(worker.executions()),
                    absl::StrCat(worker.buffer_bytes() >> 20)});
  }
  return Table("Workers", {"Name", "Device", "Target", "Sessions", "Executions", "MiB"}, rows);
}

std::string Misses(const std::vector<v1::Miss>& misses) {
  std::vector<Row> rows;
  for (const v1::Miss& miss : absl::MakeConstSpan(misses).subspan(0, kRows)) {
    const absl::Time time = absl::FromUnixSeconds(miss.unix_seconds());
    rows.push_back({absl::FormatTime("%m-%d %T", time, absl::UTCTimeZone()), ShortKey(miss.key()),
                    miss.request_id(), absl::AsciiStrToLower(v1::Miss::Cause_Name(miss.cause())),
                    miss.detail()});
  }
  return Table("Recent misses", {"UTC", "Program", "Request", "Cause", "Detail"}, rows);
}

std::string Kernels(const std::vector<HotKernel>& kernels) {
  double cycles = 0;
  for (const HotKernel& hot : kernels) cycles += hot.cycles;
  std::vector<Row> rows;
  for (const HotKernel& hot : absl::MakeConstSpan(kernels).subspan(0, kRows)) {
    rows.push_back({hot.kernel.name, ShortKey(hot.kernel.key.bytes()), hot.request->target,
                    absl::StrFormat("%.0f", hot.launches), Percent(hot.cycles, cycles)});
  }
  return Table("Costliest kernels", {"Name", "Key", "Target", "Launches", "Estimated share"}, rows);
}

}  // namespace

std::string StatusPage(const Metrics& metrics, Dispatcher& dispatcher, const History& history,
                       Cache& cache) {
  return absl::StrCat(kHead, HitRates(metrics.Values()), Workers(dispatcher.ListWorkers()),
                      Misses(history.Misses()), Kernels(HotKernels(history.Requests(), cache)));
}

}  // namespace uopd
