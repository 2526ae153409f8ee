#include "engine/program/serialize.h"

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "engine/program/status_macros.h"
#include "engine/program/validate.h"

namespace uopd {
namespace {

// After the magic come the version and the fields, in the order listed below. An integer is a
// zigzag varint; a string or a list is its length and then its contents.
constexpr absl::string_view kProgramMagic = "UOPP";
constexpr absl::string_view kKernelMagic = "UOPK";
constexpr absl::string_view kPlacementMagic = "UOPD";
constexpr int64_t kFormatVersion = 1;

// Where the parts of a program for several devices belong. It travels as a last constant that no
// launch uses, so a reader that knows of only one device still runs the program, on that one.
struct Placement {
  std::vector<int64_t> arena_ends;
  std::vector<int32_t> parameter_devices;
  struct OfLaunch {
    int32_t round = 0;
    int32_t device = 0;
    int32_t source_device = 0;
    int64_t transfer_bytes = 0;
  };
  std::vector<OfLaunch> launches;
};

template <typename T, typename Record>
concept Is = std::same_as<std::remove_const_t<T>, Record>;

template <typename T>
concept Number = std::integral<T> || std::is_enum_v<T>;

void Fields(auto& visit, Is<Kernel> auto& k) {
  visit(k.key, k.name, k.code, k.entry_offset, k.tasks, k.task_cost, k.scratch_bytes, k.flops,
        k.bytes_accessed);
}
void Fields(auto& visit, Is<Parameter> auto& p) {
  visit(p.bytes, p.dtype, p.read, p.written, p.alias_group);
}
void Fields(auto& visit, Is<Variable> auto& v) { visit(v.min, v.max); }
void Fields(auto& visit, Is<BufferRef> auto& b) { visit(b.space, b.index, b.offset); }
void Fields(auto& visit, Is<Launch> auto& l) { visit(l.kernel, l.buffers, l.variables); }
void Fields(auto& visit, Is<Program> auto& p) {
  visit(p.target.name, p.parameters, p.variables, p.constants, p.kernels, p.launches,
        p.arena_bytes);
}

void Fields(auto& visit, Is<Placement::OfLaunch> auto& l) {
  visit(l.round, l.device, l.source_device, l.transfer_bytes);
}
void Fields(auto& visit, Is<Placement> auto& p) {
  visit(p.arena_ends, p.parameter_devices, p.launches);
}

class Writer {
 public:
  explicit Writer(absl::string_view magic) : out_(magic) { Write(kFormatVersion); }

  void operator()(const auto&... fields) { (Write(fields), ...); }
  std::string Finish() { return std::move(out_); }

 private:
  template <Number T>
  void Write(const T& number) {
    const auto value = static_cast<int64_t>(number);
    uint64_t rest = (static_cast<uint64_t>(value) << 1) ^ static_cast<uint64_t>(value >> 63);
    for (; rest >= 0x80; rest >>= 7) out_.push_back(static_cast<char>(rest | 0x80));
    out_.push_back(static_cast<char>(rest));
  }
  void Write(const std::string& text) {
    Write(text.size());
    out_.append(text);
  }
  void Write(const Key& key) { absl::StrAppend(&out_, key.bytes()); }
  template <typename T>
  void Write(const std::vector<T>& list) {
    Write(list.size());
    for (const T& item : list) Write(item);
  }
  template <typename T>
  void Write(const T& record) {
    Fields(*this, record);
  }

  std::string out_;
};

// After the first fault it has no input left, so every later read is empty.
class Reader {
 public:
  explicit Reader(absl::string_view bytes) : rest_(bytes) {}

  void operator()(auto&... fields) { (Read(fields), ...); }
  bool failed() const { return failed_; }
  bool at_end() const { return rest_.empty(); }

 private:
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

  template <Number T>
  void Read(T& number) {
    const int64_t value = Varint();
    number = static_cast<T>(value);
    if (static_cast<int64_t>(number) != value) Fail();
  }
  void Read(std::string& text) { text = std::string(Take(Varint())); }
  void Read(Key& key) { std::ranges::copy(Take(key.digest.size()), key.digest.begin()); }
  // Grows item by item, so a false length cannot claim memory that the input doesn't pay for.
  template <typename T>
  void Read(std::vector<T>& list) {
    for (uint64_t count = Varint(); count > 0 && !failed_; --count) Read(list.emplace_back());
  }
  template <typename T>
  void Read(T& record) {
    Fields(*this, record);
  }

  absl::string_view rest_;
  bool failed_ = false;
};

template <typename T>
std::string Encode(absl::string_view magic, const T& value) {
  Writer writer(magic);
  writer(value);
  return writer.Finish();
}

template <typename T>
absl::StatusOr<T> Decode(absl::string_view magic, absl::string_view what, absl::string_view bytes) {
  if (!absl::ConsumePrefix(&bytes, magic)) {
    return absl::InvalidArgumentError(absl::StrCat("these bytes are not a serialized ", what));
  }
  Reader reader(bytes);
  int64_t version = 0;
  reader(version);
  if (!reader.failed() && version != kFormatVersion) {
    return absl::InvalidArgumentError(absl::StrCat("the ", what, " has format version ", version,
                                                   ", and this build reads ", kFormatVersion));
  }
  T value;
  reader(value);
  if (reader.failed() || !reader.at_end()) {
    return absl::InvalidArgumentError(absl::StrCat("the ", what, " is truncated or malformed"));
  }
  return value;
}

Placement PlacementOf(const Program& program) {
  Placement placement = {.arena_ends = program.arena_ends};
  for (const Parameter& p : program.parameters) placement.parameter_devices.push_back(p.device);
  for (const Launch& l : program.launches) {
    placement.launches.push_back({l.round, l.device, l.source_device, l.transfer_bytes});
  }
  return placement;
}

bool HasPlacement(const Program& program) {
  const auto is_last = [&](const BufferRef& ref) {
    return ref.space == BufferRef::Space::kConstant &&
           ref.index == std::ssize(program.constants) - 1;
  };
  return !program.constants.empty() &&
         absl::StartsWith(program.constants.back(), kPlacementMagic) &&
         std::ranges::none_of(program.launches, [&](const Launch& launch) {
           return std::ranges::any_of(launch.buffers, is_last);
         });
}

absl::Status ApplyPlacement(Program& program) {
  UOPD_ASSIGN_OR_RETURN(Placement placement,
                        Decode<Placement>(kPlacementMagic, "placement", program.constants.back()));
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

std::string SerializeProgram(const Program& program) {
  if (program.arena_ends.empty()) return Encode(kProgramMagic, program);
  Program placed = program;
  placed.constants.push_back(Encode(kPlacementMagic, PlacementOf(program)));
  return Encode(kProgramMagic, placed);
}

std::string SerializeKernel(const Kernel& kernel) { return Encode(kKernelMagic, kernel); }

absl::StatusOr<Program> DeserializeProgram(absl::string_view bytes) {
  UOPD_ASSIGN_OR_RETURN(Program program, Decode<Program>(kProgramMagic, "program", bytes));
  UOPD_ASSIGN_OR_RETURN(program.target, ParseTarget(program.target.name));
  if (HasPlacement(program)) UOPD_RETURN_IF_ERROR(ApplyPlacement(program));
  UOPD_RETURN_IF_ERROR(ValidateProgram(program));
  return program;
}

absl::StatusOr<Kernel> DeserializeKernel(absl::string_view bytes) {
  UOPD_ASSIGN_OR_RETURN(Kernel kernel, Decode<Kernel>(kKernelMagic, "kernel", bytes));
  UOPD_RETURN_IF_ERROR(ValidateKernel(kernel));
  return kernel;
}

}  // namespace uopd
