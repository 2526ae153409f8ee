#include "engine/runtime/cpu/available_cpus.h"

#include <sched.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace uopd {
namespace {

constexpr int kMaxCpus = 8192;

std::optional<int> QuotaOfGroup(const std::string& folder) {
  // "No limit" is written as max, which reads as 0, or as -1.
  double quota = 0;
  double period = 0;
  if (std::ifstream unified(folder + "/cpu.max"); unified) {
    unified >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<double>(std::ceil(quota / period), kMaxCpus));
}

}  // namespace

std::optional<int> CgroupCpuQuota(const std::string& root) {
  std::optional<int> tightest;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::string& controllers = fields[1];
    if (!controllers.empty() && !absl::StrContains("," + controllers + ",", ",cpu,")) continue;
    // Inside a container the group's own folder may be mounted in place of any ancestor's.
    std::string folder = absl::StrCat(root, "/sys/fs/cgroup/", controllers);
    for (const absl::string_view part : absl::StrSplit(fields[2], '/')) {
      absl::StrAppend(&folder, "/", part);
      const std::optional<int> quota = QuotaOfGroup(folder);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
    }
  }
  return tightest;
}

int AvailableCpus() {
  std::array<cpu_set_t, kMaxCpus / CPU_SETSIZE> mask = {};
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) return 1;
  const int allowed = CPU_COUNT_S(sizeof(mask), mask.data());
  return std::max(1, std::min(allowed, CgroupCpuQuota("").value_or(allowed)));
}

}  // namespace uopd
