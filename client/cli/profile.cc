#include "client/cli/profile.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/cli/report.h"

namespace uopd::cli {
namespace {

struct Total {
  void Add(const client::LaunchProfile& launch, double median_seconds) {
    ++launches;
    threads = std::max(threads, launch.threads);
    seconds += median_seconds;
    flops += static_cast<double>(launch.flops);
    bytes += static_cast<double>(launch.bytes_accessed);
  }

  std::string name;
  std::string first_launch;
  int launches = 0;
  int threads = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
};

double MedianSeconds(const std::vector<std::vector<client::LaunchProfile>>& runs, size_t launch) {
  std::vector<double> seconds(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) seconds[i] = runs[i][launch].seconds;
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

double Ratio(double a, double b) { return b > 0 ? a / b : 0; }

}  // namespace

void PrintProfile(const std::vector<std::vector<client::LaunchProfile>>& runs) {
  std::vector<Total> kernels;
  Total all = {.name = "total"};
  for (size_t i = 0; i < runs.front().size(); ++i) {
    const client::LaunchProfile& launch = runs.front()[i];
    if (launch.kernel >= kernels.size()) kernels.resize(launch.kernel + 1);
    Total& kernel = kernels[launch.kernel];
    if (kernel.launches == 0) kernel = {.name = launch.name, .first_launch = absl::StrCat(i)};
    const double seconds = MedianSeconds(runs, i);
    kernel.Add(launch, seconds);
    all.Add(launch, seconds);
  }
  std::ranges::sort(kernels, std::ranges::greater(), &Total::seconds);
  kernels.push_back(all);
  std::vector<Record> records;
  records.reserve(kernels.size());
  for (const Total& total : kernels) {
    records.push_back({{"ms", Cell::Decimal(1e3 * total.seconds, 3)},
                       {"%", Cell::Decimal(100 * Ratio(total.seconds, all.seconds), 1)},
                       {"GFLOP/s", Cell::Decimal(1e-9 * Ratio(total.flops, total.seconds), 1)},
                       {"GB/s", Cell::Decimal(1e-9 * Ratio(total.bytes, total.seconds), 1)},
                       {"threads", Cell::Number(total.threads)},
                       {"launches", Cell::Number(total.launches)},
                       {"first", Cell{.text = total.first_launch}},
                       {"kernel", Cell::Text(total.name)}});
  }
  PrintTable(records, /*json=*/false);
}

}  // namespace uopd::cli
