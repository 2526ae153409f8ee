#include "engine/program/serialize.h"

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstdint>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "engine/program/format1.h"
#include "engine/program/status_macros.h"
#include "engine/program/validate.h"

namespace uopd {
namespace {

// The bytes are a magic, the format's version as a zigzag varint, the length of the rest as a
// varint, and one message in the wire format of Protocol Buffers. Every number in the message is a
// sint64, which for a float holds its bits. Fields are written in the order of their numbers, and
// one that has its default from program.h is left out, so those defaults never change.
constexpr absl::string_view kProgramMagic = "UOPP";
constexpr absl::string_view kKernelMagic = "UOPK";
constexpr int64_t kFormatVersion = 2;

// A reader skips an unknown field from this number on, and refuses one below it. So a field goes
// here only if a runtime that ignores it still computes the same results.
constexpr uint32_t kFirstSkippable = 64;
constexpr uint32_t kProgramKernels = 5;

template <typename Member>
struct Field {
  uint32_t number;
  Member member;
};
template <typename Member>
Field(uint32_t, Member) -> Field<Member>;

// A message's name in errors, and its fields. A number is never used again for something else.
template <typename... Fields>
constexpr auto Message(const char* name, Fields... fields) {
  return std::pair(name, std::tuple(fields...));
}

template <typename Record>
constexpr auto kMessage = nullptr;
template <>
constexpr auto kMessage<TargetId> =
    Message("target", Field{1, &TargetId::name}, Field{2, &TargetId::device});
template <>
constexpr auto kMessage<TaskParts> =
    Message("task parts", Field{1, &TaskParts::most}, Field{2, &TaskParts::repeated_cost});
template <>
constexpr auto kMessage<SizeStep> =
    Message("size step", Field{1, &SizeStep::op}, Field{2, &SizeStep::value});
template <>
constexpr auto kMessage<TensorMap::Dimension> =
    Message("tensor map's dimension", Field{1, &TensorMap::Dimension::size},
            Field{2, &TensorMap::Dimension::stride}, Field{3, &TensorMap::Dimension::box});
template <>
constexpr auto kMessage<TensorMap> =
    Message("tensor map", Field{1, &TensorMap::buffer}, Field{2, &TensorMap::offset},
            Field{3, &TensorMap::dimensions});
template <>
constexpr auto kMessage<LibraryTensor::Dimension> =
    Message("library tensor's dimension", Field{1, &LibraryTensor::Dimension::size},
            Field{2, &LibraryTensor::Dimension::stride});
template <>
constexpr auto kMessage<LibraryTensor> =
    Message("library tensor", Field{1, &LibraryTensor::role}, Field{2, &LibraryTensor::buffer},
            Field{3, &LibraryTensor::dtype}, Field{4, &LibraryTensor::offset},
            Field{5, &LibraryTensor::dimensions});
template <>
constexpr auto kMessage<SlidingWindow> =
    Message("sliding window", Field{1, &SlidingWindow::stride}, Field{2, &SlidingWindow::dilation},
            Field{3, &SlidingWindow::padding_before}, Field{4, &SlidingWindow::padding_after});
template <>
constexpr auto kMessage<LibraryCall> =
    Message("library call", Field{1, &LibraryCall::operation}, Field{2, &LibraryCall::tensors},
            Field{3, &LibraryCall::scale}, Field{4, &LibraryCall::windows},
            Field{5, &LibraryCall::causal_offset}, Field{6, &LibraryCall::tf32},
            Field{7, &LibraryCall::algorithm});
template <>
constexpr auto kMessage<GpuLaunchShape> =
    Message("launch shape", Field{1, &GpuLaunchShape::threads}, Field{2, &GpuLaunchShape::buffers},
            Field{3, &GpuLaunchShape::variables}, Field{4, &GpuLaunchShape::has_unaligned_entry},
            Field{5, &GpuLaunchShape::tensor_maps}, Field{6, &GpuLaunchShape::is_persistent});
template <>
constexpr auto kMessage<Kernel> = Message(
    "kernel", Field{1, &Kernel::key}, Field{2, &Kernel::code}, Field{3, &Kernel::entry_offset},
    Field{4, &Kernel::tasks}, Field{5, &Kernel::scratch_bytes}, Field{6, &Kernel::gpu},
    Field{7, &Kernel::library}, Field{64, &Kernel::name}, Field{65, &Kernel::task_cost},
    Field{66, &Kernel::flops}, Field{67, &Kernel::bytes_accessed}, Field{68, &Kernel::parts},
    Field{69, &Kernel::needed_tasks});
template <>
constexpr auto kMessage<Parameter> =
    Message("parameter", Field{1, &Parameter::bytes}, Field{2, &Parameter::dtype},
            Field{3, &Parameter::read}, Field{4, &Parameter::written},
            Field{5, &Parameter::alias_group}, Field{6, &Parameter::device});
template <>
constexpr auto kMessage<Variable> =
    Message("variable", Field{1, &Variable::min}, Field{2, &Variable::max});
template <>
constexpr auto kMessage<BufferRef> =
    Message("buffer", Field{1, &BufferRef::space}, Field{2, &BufferRef::index},
            Field{3, &BufferRef::offset});
template <>
constexpr auto kMessage<Launch> =
    Message("launch", Field{1, &Launch::kernel}, Field{2, &Launch::buffers},
            Field{3, &Launch::variables}, Field{4, &Launch::round}, Field{5, &Launch::device},
            Field{6, &Launch::source_device}, Field{7, &Launch::transfer_bytes});
template <>
constexpr auto kMessage<Temporary> =
    Message("temporary", Field{1, &Temporary::offset}, Field{2, &Temporary::bytes},
            Field{3, &Temporary::first_launch}, Field{4, &Temporary::last_launch},
            Field{5, &Temporary::needed_bytes});
template <>
constexpr auto kMessage<Program> =
    Message("program", Field{1, &Program::target}, Field{2, &Program::parameters},
            Field{3, &Program::variables}, Field{4, &Program::constants},
            Field{kProgramKernels, &Program::kernels}, Field{6, &Program::launches},
            Field{7, &Program::arena_bytes}, Field{8, &Program::arena_ends},
            Field{64, &Program::temporaries});

template <typename T>
concept Number = std::integral<T> || std::is_enum_v<T>;

template <typename T>
concept Record = !std::is_null_pointer_v<decltype(kMessage<T>)>;

template <Record T>
std::string EncodeMessage(const T& record);

template <typename T>
void Write(protozero::pbf_writer& out, uint32_t number, const T& value) {
  if constexpr (Number<T>) {
    out.add_sint64(number, static_cast<int64_t>(value));
  } else if constexpr (std::same_as<T, double>) {
    out.add_sint64(number, std::bit_cast<int64_t>(value));
  } else if constexpr (Record<T>) {
    out.add_message(number, EncodeMessage(value));
  } else if constexpr (std::same_as<T, Key>) {
    out.add_bytes(number, value.bytes().data(), value.bytes().size());
  } else if constexpr (std::same_as<T, std::string>) {
    out.add_bytes(number, value);
  } else if constexpr (requires { value.has_value(); }) {
    if (value) Write(out, number, *value);
  } else {
    for (const auto& item : value) Write(out, number, item);
  }
}

template <Record T>
std::string EncodeMessage(const T& record) {
  const T defaults;
  std::string bytes;
  protozero::pbf_writer out(bytes);
  const auto write = [&](const auto& field) {
    const auto& value = record.*field.member;
    if (value != defaults.*field.member) Write(out, field.number, value);
  };
  std::apply([&](const auto&... fields) { (write(fields), ...); }, kMessage<T>.second);
  return bytes;
}

std::string WithHeader(absl::string_view magic, absl::string_view message) {
  std::string bytes(magic);
  protozero::add_varint_to_buffer(&bytes, protozero::encode_zigzag64(kFormatVersion));
  protozero::add_varint_to_buffer(&bytes, message.size());
  return bytes.append(message.data(), message.size());
}

absl::Status Malformed(absl::string_view what) {
  return absl::InvalidArgumentError(absl::StrCat("the ", what, " is truncated or malformed"));
}

absl::string_view BytesOfField(protozero::pbf_reader& in) {
  const protozero::data_view view = in.get_view();
  return {view.data(), view.size()};
}

template <Record T>
absl::Status DecodeMessage(absl::string_view bytes, T& record);

// Reads the field that `in` is at. `what` names the message that has it.
template <typename T>
absl::Status Read(protozero::pbf_reader& in, absl::string_view what, T& value) {
  if constexpr (Number<T>) {
    if (!in.has_wire_type(protozero::pbf_wire_type::varint)) return Malformed(what);
    const int64_t number = in.get_sint64();
    value = static_cast<T>(number);
    return static_cast<int64_t>(value) == number ? absl::OkStatus() : Malformed(what);
  } else if constexpr (std::same_as<T, double>) {
    int64_t bits = 0;
    UOPD_RETURN_IF_ERROR(Read(in, what, bits));
    value = std::bit_cast<double>(bits);
    return absl::OkStatus();
  } else if constexpr (requires { value.has_value(); }) {
    return Read(in, what, value.emplace());
  } else if constexpr (requires { value.emplace_back(); }) {
    return Read(in, what, value.emplace_back());
  } else {
    if (!in.has_wire_type(protozero::pbf_wire_type::length_delimited)) return Malformed(what);
    const absl::string_view bytes = BytesOfField(in);
    if constexpr (Record<T>) {
      return DecodeMessage(bytes, value);
    } else if constexpr (std::same_as<T, Key>) {
      UOPD_ASSIGN_OR_RETURN(value, Key::FromBytes(bytes));
      return absl::OkStatus();
    } else {
      value.assign(bytes.data(), bytes.size());
      return absl::OkStatus();
    }
  }
}

// Throws protozero::exception where the bytes are not in the wire format.
template <Record T>
absl::Status DecodeMessage(absl::string_view bytes, T& record) {
  const char* const what = kMessage<T>.first;
  for (protozero::pbf_reader in(bytes.data(), bytes.size()); in.next();) {
    const uint32_t number = in.tag();
    absl::Status status;
    const auto read = [&](const auto& field) {
      if (field.number == number) status = Read(in, what, record.*field.member);
      return field.number == number;
    };
    if (std::apply([&](const auto&... fields) { return (read(fields) || ...); },
                   kMessage<T>.second)) {
      UOPD_RETURN_IF_ERROR(status);
    } else if (number >= kFirstSkippable) {
      in.skip();
    } else {
      return absl::InvalidArgumentError(
          absl::StrCat("the program needs a later version of uopd: this one does not know field ",
                       number, " of a ", what));
    }
  }
  return absl::OkStatus();
}

// Reads the header of `bytes`, and gives what follows to the reader for its format.
template <typename T, typename ReadFormat1, typename ReadMessage>
absl::StatusOr<T> Decode(absl::string_view magic, absl::string_view what, absl::string_view bytes,
                         ReadFormat1 read_format1, ReadMessage read_message) {
  if (!absl::ConsumePrefix(&bytes, magic)) {
    return absl::InvalidArgumentError(absl::StrCat("these bytes are not a serialized ", what));
  }
  const auto take_varint = [&] {
    const char* next = bytes.data();
    const uint64_t value = protozero::decode_varint(&next, bytes.data() + bytes.size());
    bytes.remove_prefix(next - bytes.data());
    return value;
  };
  try {
    const int64_t version = protozero::decode_zigzag64(take_varint());
    if (version == 1) return read_format1(bytes);
    if (version != kFormatVersion) {
      return absl::InvalidArgumentError(absl::StrCat("the ", what, " has format version ", version,
                                                     ", and this build reads up to ",
                                                     kFormatVersion));
    }
    const uint64_t length = take_varint();
    if (length != bytes.size()) return Malformed(what);
    T value;
    UOPD_RETURN_IF_ERROR(read_message(bytes, value));
    return value;
  } catch (const protozero::exception&) {
    return Malformed(what);
  }
}

absl::Status CollectKernels(absl::string_view program, std::vector<std::string>& kernels) {
  protozero::pbf_reader in(program.data(), program.size());
  while (in.next(kProgramKernels, protozero::pbf_wire_type::length_delimited)) {
    kernels.push_back(WithHeader(kKernelMagic, BytesOfField(in)));
  }
  return absl::OkStatus();
}

}  // namespace

std::string SerializeProgram(const Program& program) {
  return WithHeader(kProgramMagic, EncodeMessage(program));
}

std::string SerializeKernel(const Kernel& kernel) {
  return WithHeader(kKernelMagic, EncodeMessage(kernel));
}

absl::StatusOr<Program> DeserializeProgram(absl::string_view bytes) {
  UOPD_ASSIGN_OR_RETURN(Program program,
                        Decode<Program>(kProgramMagic, "program", bytes, format1::ReadProgram,
                                        DecodeMessage<Program>));
  UOPD_RETURN_IF_ERROR(ValidateProgram(program));
  return program;
}

absl::StatusOr<Kernel> DeserializeKernel(absl::string_view bytes) {
  UOPD_ASSIGN_OR_RETURN(Kernel kernel, Decode<Kernel>(kKernelMagic, "kernel", bytes,
                                                      format1::ReadKernel, DecodeMessage<Kernel>));
  UOPD_RETURN_IF_ERROR(ValidateKernel(kernel));
  return kernel;
}

absl::StatusOr<std::vector<std::string>> SerializedKernelsOf(absl::string_view program) {
  return Decode<std::vector<std::string>>(kProgramMagic, "program", program,
                                          format1::SerializedKernelsOf, CollectKernels);
}

}  // namespace uopd
