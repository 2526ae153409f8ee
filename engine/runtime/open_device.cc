#include "engine/runtime/open_device.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/available_cpus.h"
#include "engine/runtime/cpu_device.h"
#include "engine/runtime/cuda_device.h"
#include "engine/runtime/device_group.h"
#include "engine/runtime/opencl_device.h"

namespace uopd {
namespace {

struct Member {
  absl::string_view kind;
  int ordinal = 0;
};

// Empty if `list` is malformed.
std::vector<Member> ParseMembers(absl::string_view list) {
  std::vector<Member> members;
  for (const absl::string_view name : absl::StrSplit(list, ',')) {
    const size_t colon = name.find(':');
    const absl::string_view kind = name.substr(0, colon);
    const std::vector<absl::string_view> ends =
        absl::StrSplit(colon == name.npos ? "0" : name.substr(colon + 1), "..");
    int first = 0;
    int last = 0;
    if ((kind != "cpu" && kind != "opencl" && kind != "cuda") || ends.size() > 2 ||
        !absl::SimpleAtoi(ends.front(), &first) || !absl::SimpleAtoi(ends.back(), &last) ||
        first < 0 || last < first || last - first >= kMaxDevices - std::ssize(members) ||
        (!members.empty() && kind != members[0].kind)) {
      return {};
    }
    for (int i = 0; i <= last - first; ++i) members.push_back({kind, first + i});
  }
  return members;
}

absl::StatusOr<std::unique_ptr<Device>> Open(const Member& member, const DeviceOptions& options) {
  if (member.kind == "opencl") return OpenOpenClDevice(member.ordinal, options.binary_cache);
  if (member.kind == "cuda") return OpenCudaDevice(member.ordinal);
  return OpenCpuDevice({.threads = options.threads, .interruptible = options.interruptible});
}

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(absl::string_view name,
                                                   const DeviceOptions& options) {
  const std::vector<Member> members = ParseMembers(name);
  if (members.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no device '", absl::CHexEscape(name.substr(0, 64)),
                     "'; the devices are cpu, opencl and cuda, with :N or :FIRST..LAST, or up to ",
                     kMaxDevices, " of one kind with commas between"));
  }
  if (members.size() == 1) return Open(members[0], options);
  const int threads = options.threads > 0 ? options.threads : AvailableCpus();
  const DeviceOptions each = {.threads = std::max(threads / static_cast<int>(members.size()), 1),
                              .binary_cache = options.binary_cache};
  std::vector<std::unique_ptr<Device>> devices;
  for (const Member& member : members) {
    UOPD_ASSIGN_OR_RETURN(devices.emplace_back(), Open(member, each));
  }
  return GroupDevices(std::move(devices));
}

}  // namespace uopd
