#include "engine/program/serialize.h"

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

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
constexpr int64_t kOneDeviceVersion = 1;
// Only a program for several devices has this version, which adds where things are.
constexpr int64_t kDevicesVersion = 2;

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
  if (visit.version() == kDevicesVersion) visit(p.device);
}
void Fields(auto& visit, Is<Variable> auto& v) { visit(v.min, v.max); }
void Fields(auto& visit, Is<BufferRef> auto& b) { visit(b.space, b.index, b.offset); }
void Fields(auto& visit, Is<Launch> auto& l) {
  visit(l.kernel, l.buffers, l.variables);
  if (visit.version() == kDevicesVersion)
    visit(l.round, l.device, l.source_device, l.transfer_bytes);
}
void Fields(auto& visit, Is<Program> auto& p) {
  visit(p.target.name, p.parameters, p.variables, p.constants, p.kernels, p.launches,
        p.arena_bytes);
  if (visit.version() == kDevicesVersion) visit(p.arena_ends);
}

class Writer {
 public:
  Writer(absl::string_view magic, int64_t version) : out_(magic), version_(version) {
    Write(version);
  }

  int64_t version() const { return version_; }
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
  int64_t version_;
};

// After the first fault it has no input left, so every later read is empty.
class Reader {
 public:
  explicit Reader(absl::string_view bytes) : rest_(bytes) { Read(version_); }

  int64_t version() const { return version_; }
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
  int64_t version_ = 0;
};

template <typename T>
std::string Encode(absl::string_view magic, int64_t version, const T& value) {
  Writer writer(magic, version);
  writer(value);
  return writer.Finish();
}

template <typename T>
absl::StatusOr<T> Decode(absl::string_view magic, absl::string_view what, absl::string_view bytes) {
  if (!absl::ConsumePrefix(&bytes, magic)) {
    return absl::InvalidArgumentError(absl::StrCat("these bytes are not a serialized ", what));
  }
  Reader reader(bytes);
  const int64_t version = reader.version();
  if (!reader.failed() && version != kOneDeviceVersion && version != kDevicesVersion) {
    return absl::InvalidArgumentError(absl::StrCat("the ", what, " has format version ", version,
                                                   ", and this build reads up to ",
                                                   kDevicesVersion));
  }
  T value;
  reader(value);
  if (reader.failed() || !reader.at_end()) {
    return absl::InvalidArgumentError(absl::StrCat("the ", what, " is truncated or malformed"));
  }
  return value;
}

}  // namespace

std::string SerializeProgram(const Program& program) {
  return Encode(kProgramMagic, program.arena_ends.empty() ? kOneDeviceVersion : kDevicesVersion,
                program);
}

std::string SerializeKernel(const Kernel& kernel) {
  return Encode(kKernelMagic, kOneDeviceVersion, kernel);
}

absl::StatusOr<Program> DeserializeProgram(absl::string_view bytes) {
  UOPD_ASSIGN_OR_RETURN(Program program, Decode<Program>(kProgramMagic, "program", bytes));
  UOPD_ASSIGN_OR_RETURN(program.target, ParseTarget(program.target.name));
  UOPD_RETURN_IF_ERROR(ValidateProgram(program));
  return program;
}

absl::StatusOr<Kernel> DeserializeKernel(absl::string_view bytes) {
  UOPD_ASSIGN_OR_RETURN(Kernel kernel, Decode<Kernel>(kKernelMagic, "kernel", bytes));
  UOPD_RETURN_IF_ERROR(ValidateKernel(kernel));
  return kernel;
}

}  // namespace uopd
