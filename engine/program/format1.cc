#include "engine/program/format1.h"

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <iterator>
#include <type_traits>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "engine/program/status_macros.h"

// A record is its fields, in the order that Reader lists them. An integer is a zigzag varint; a
// string or a list is its length and then its contents. Three things had no field:
//   - Placement is a last constant that no launch uses.
//   - A CPU kernel's task parts follow its code: two int64s, and then the kernel's key.
//   - A GPU kernel's launch shape precedes its code: four int32s.

namespace uopd::format1 {
namespace {

// Each is a magic and the version.
constexpr absl::string_view kKernelHeader = "UOPK\x02";
constexpr absl::string_view kPlacementHeader = "UOPD\x02";

constexpr int64_t kShapeBytes = 4 * sizeof(int32_t);

struct LaunchPlacement {
  int32_t round = 0;
  int32_t device = 0;
  int32_t source_device = 0;
  int64_t transfer_bytes = 0;
};

struct Placement {
  std::vector<int64_t> arena_ends;
  std::vector<int32_t> parameter_devices;
  std::vector<LaunchPlacement> launches;
};

// After the first fault it has no input left, so every later read is empty.
class Reader {
 public:
  explicit Reader(absl::string_view bytes) : rest_(bytes) {}

  // Reads all of the input as one record. `what` names it in the error.
  template <typename T>
  absl::Status ReadAll(absl::string_view what, T& record) {
    Read(record);
    if (!failed_ && rest_.empty()) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat("the ", what, " is truncated or malformed"));
  }

  // The bytes of each kernel that has been read.
  const std::vector<absl::string_view>& kernels() const { return kernels_; }

 private:
  void Fields(auto&... fields) { (Read(fields), ...); }

  void Read(Kernel& k) {
    const absl::string_view from = rest_;
    Fields(k.key, k.name, k.code, k.entry_offset, k.tasks, k.task_cost, k.scratch_bytes, k.flops,
           k.bytes_accessed);
    kernels_.push_back(from.substr(0, from.size() - rest_.size()));
  }
  void Read(Parameter& p) { Fields(p.bytes, p.dtype, p.read, p.written, p.alias_group); }
  void Read(Variable& v) { Fields(v.min, v.max); }
  void Read(BufferRef& b) { Fields(b.space, b.index, b.offset); }
  void Read(Launch& l) { Fields(l.kernel, l.buffers, l.variables); }
  void Read(Program& p) {
    Fields(p.target.name, p.parameters, p.variables, p.constants, p.kernels, p.launches,
           p.arena_bytes);
  }
  void Read(LaunchPlacement& l) { Fields(l.round, l.device, l.source_device, l.transfer_bytes); }
  void Read(Placement& p) { Fields(p.arena_ends, p.parameter_devices, p.launches); }

  template <typename T>
    requires std::integral<T> || std::is_enum_v<T>
  void Read(T& number) {
    const int64_t value = Varint();
    number = static_cast<T>(value);
    if (static_cast<int64_t>(number) != value) Fail();
  }
  void Read(std::string& text) { text = std::string(Take(Varint())); }
  void Read(Key& key) { std::ranges::copy(Take(key.digest.size()), key.digest.begin()); }
  // Grows item by item, so that a false length cannot allocate more than the input holds.
  template <typename T>
  void Read(std::vector<T>& list) {
    for (uint64_t count = Varint(); count > 0 && !failed_; --count) Read(list.emplace_back());
  }

  void Fail() {
    failed_ = true;
    rest_ = {};
  }
  absl::string_view Take(uint64_t count) {
    if (count > rest_.size()) Fail();
    const absl::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  int64_t Varint() {
    uint64_t bits = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(Take(1)[0]);
      bits |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return static_cast<int64_t>((bits >> 1) ^ -(bits & 1));
    }
    Fail();
    return 0;
  }

  absl::string_view rest_;
  bool failed_ = false;
  std::vector<absl::string_view> kernels_;
};

// Format 1 stored only a target's name.
DeviceKind DeviceOf(absl::string_view target) {
  if (absl::StartsWith(target, "opencl")) return DeviceKind::kOpenCl;
  return absl::StartsWith(target, "sm_") ? DeviceKind::kCuda : DeviceKind::kCpu;
}

// A kernel by itself did not name its target. A GPU's code is a cubin, which is an ELF file, or
// OpenCL source.
bool HasGpuCode(const Kernel& kernel) {
  if (kernel.entry_offset != kShapeBytes || std::ssize(kernel.code) < kShapeBytes) return false;
  const absl::string_view code = absl::string_view(kernel.code).substr(kShapeBytes);
  return absl::StartsWith(code, "\177ELF") ||
         (absl::StrContains(code, "void uopd_kernel(") && !absl::StrContains(code, '\0'));
}

void ExtractLaunchShape(Kernel& kernel) {
  int32_t words[4];
  std::memcpy(words, kernel.code.data(), kShapeBytes);
  kernel.gpu = GpuLaunchShape{words[0], words[1], words[2], words[3] != 0};
  kernel.code.erase(0, kShapeBytes);
  kernel.entry_offset = 0;
}

void ExtractTaskParts(Kernel& kernel) {
  int64_t words[2];
  const size_t size = sizeof(words) + kernel.key.bytes().size();
  if (kernel.code.size() < size || !absl::EndsWith(kernel.code, kernel.key.bytes())) return;
  std::memcpy(words, &kernel.code[kernel.code.size() - size], sizeof(words));
  kernel.parts = {.most = words[0], .repeated_cost = words[1]};
  kernel.code.resize(kernel.code.size() - size);
}

void ExtractFieldsFromCode(Kernel& kernel) {
  HasGpuCode(kernel) ? ExtractLaunchShape(kernel) : ExtractTaskParts(kernel);
}

absl::Status ExtractPlacement(Program& program) {
  if (program.constants.empty()) return absl::OkStatus();
  const auto is_last_constant = [&](const BufferRef& ref) {
    return ref.space == BufferRef::Space::kConstant &&
           ref.index == std::ssize(program.constants) - 1;
  };
  const auto uses_it = [&](const Launch& launch) {
    return std::ranges::any_of(launch.buffers, is_last_constant);
  };
  absl::string_view body = program.constants.back();
  if (!absl::ConsumePrefix(&body, kPlacementHeader) ||
      std::ranges::any_of(program.launches, uses_it)) {
    return absl::OkStatus();
  }
  Placement placement;
  UOPD_RETURN_IF_ERROR(Reader(body).ReadAll("placement", placement));
  if (placement.parameter_devices.size() != program.parameters.size() ||
      placement.launches.size() != program.launches.size()) {
    return absl::InvalidArgumentError("the placement is not of this program");
  }
  program.constants.pop_back();
  program.arena_ends = std::move(placement.arena_ends);
  for (size_t i = 0; i < program.parameters.size(); ++i) {
    program.parameters[i].device = placement.parameter_devices[i];
  }
  for (size_t i = 0; i < program.launches.size(); ++i) {
    Launch& launch = program.launches[i];
    launch.round = placement.launches[i].round;
    launch.device = placement.launches[i].device;
    launch.source_device = placement.launches[i].source_device;
    launch.transfer_bytes = placement.launches[i].transfer_bytes;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Program> ReadProgram(absl::string_view body) {
  Program program;
  UOPD_RETURN_IF_ERROR(Reader(body).ReadAll("program", program));
  program.target.device = DeviceOf(program.target.name);
  for (Kernel& kernel : program.kernels) ExtractFieldsFromCode(kernel);
  UOPD_RETURN_IF_ERROR(ExtractPlacement(program));
  return program;
}

absl::StatusOr<Kernel> ReadKernel(absl::string_view body) {
  Kernel kernel;
  UOPD_RETURN_IF_ERROR(Reader(body).ReadAll("kernel", kernel));
  ExtractFieldsFromCode(kernel);
  return kernel;
}

absl::StatusOr<std::vector<std::string>> SerializedKernelsOf(absl::string_view body) {
  Reader reader(body);
  Program program;
  UOPD_RETURN_IF_ERROR(reader.ReadAll("program", program));
  std::vector<std::string> kernels;
  for (const absl::string_view kernel : reader.kernels()) {
    kernels.push_back(absl::StrCat(kKernelHeader, kernel));
  }
  return kernels;
}

}  // namespace uopd::format1
