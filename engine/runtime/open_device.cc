#include "engine/runtime/open_device.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/cpu/available_cpus.h"
#include "engine/runtime/cpu/cpu_device.h"
#include "engine/runtime/cuda/cuda_device.h"
#include "engine/runtime/device_group.h"
#include "engine/runtime/opencl/opencl_device.h"

namespace uopd {
namespace {

using Opened = absl::StatusOr<std::unique_ptr<Device>>;

struct Kind {
  absl::string_view name;
  DeviceKind device;
  Opened (*open)(int ordinal, const DeviceOptions& options);
  bool uses_binary_cache = false;
};

constexpr Kind kKinds[] = {
    {"cpu", DeviceKind::kCpu,
     [](int /*ordinal*/, const DeviceOptions& options) -> Opened {
       return OpenCpuDevice({.threads = options.threads, .interruptible = options.interruptible});
     }},
    {"opencl", DeviceKind::kOpenCl,
     [](int ordinal, const DeviceOptions& options) {
       return OpenOpenClDevice(ordinal, options.binary_cache);
     },
     /*uses_binary_cache=*/true},
    {"cuda", DeviceKind::kCuda,
     [](int ordinal, const DeviceOptions& /*options*/) { return OpenCudaDevice(ordinal); }},
};

struct Member {
  const Kind* kind = nullptr;
  int ordinal = 0;
};

// Empty if `list` is malformed.
std::vector<Member> ParseMembers(absl::string_view list) {
  std::vector<Member> members;
  for (const absl::string_view name : absl::StrSplit(list, ',')) {
    const size_t colon = name.find(':');
    const Kind* kind = std::ranges::find(kKinds, name.substr(0, colon), &Kind::name);
    const std::vector<absl::string_view> ends =
        absl::StrSplit(colon == name.npos ? "0" : name.substr(colon + 1), "..");
    int first = 0;
    int last = 0;
    if (kind == std::end(kKinds) || ends.size() > 2 || !absl::SimpleAtoi(ends.front(), &first) ||
        !absl::SimpleAtoi(ends.back(), &last) || first < 0 || last < first ||
        last - first >= kMaxDevices - std::ssize(members) ||
        (!members.empty() && kind != members[0].kind)) {
      return {};
    }
    for (int i = 0; i <= last - first; ++i) members.push_back({kind, first + i});
  }
  return members;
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
  if (members.size() == 1) return members[0].kind->open(members[0].ordinal, options);
  const int threads = options.threads > 0 ? options.threads : AvailableCpus();
  const DeviceOptions each = {.threads = std::max(threads / static_cast<int>(members.size()), 1),
                              .binary_cache = options.binary_cache};
  std::vector<std::unique_ptr<Device>> devices;
  for (const Member& member : members) {
    UOPD_ASSIGN_OR_RETURN(devices.emplace_back(), member.kind->open(member.ordinal, each));
  }
  return GroupDevices(std::move(devices));
}

absl::StatusOr<std::unique_ptr<Device>> OpenDeviceFor(const TargetId& target) {
  const Kind* kind = std::ranges::find(kKinds, target.device, &Kind::device);
  if (kind == std::end(kKinds)) {
    return absl::FailedPreconditionError("this version of uopd has no device for " + target.name);
  }
  return kind->open(0, {});
}

bool UsesBinaryCache(absl::string_view name) {
  const std::vector<Member> members = ParseMembers(name);
  return !members.empty() && members[0].kind->uses_binary_cache;
}

}  // namespace uopd
