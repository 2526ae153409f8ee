#include "engine/program/validate.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

// Beyond any address space, yet small enough that sums of sizes cannot overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 60;

template <typename... Parts>
absl::Status Inconsistent(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat("inconsistent program: ", parts...));
}

bool IsSize(int64_t bytes) { return bytes >= 0 && bytes <= kMaxBytes; }

bool IsTargetName(absl::string_view name) {
  constexpr size_t kLongest = 64;
  return !name.empty() && name.size() <= kLongest && std::ranges::all_of(name, absl::ascii_isgraph);
}

template <typename Container>
bool IsIndex(int64_t index, const Container& container) {
  return index >= 0 && index < std::ssize(container);
}

std::optional<int64_t> ReferredBytes(const Program& program, const BufferRef& ref) {
  switch (ref.space) {
    case BufferRef::Space::kParameter:
      if (IsIndex(ref.index, program.parameters)) return program.parameters[ref.index].bytes;
      break;
    case BufferRef::Space::kArena:
      if (ref.index == 0) return program.arena_bytes;
      break;
    case BufferRef::Space::kConstant:
      if (IsIndex(ref.index, program.constants)) return std::ssize(program.constants[ref.index]);
      break;
  }
  return std::nullopt;
}

bool IsDevice(const Program& program, int32_t device) {
  return device >= 0 && device < DeviceCount(program);
}

// Whether `device` holds `bytes` bytes from `ref`, which names a buffer of the program.
bool Holds(const Program& program, int32_t device, const BufferRef& ref, int64_t bytes) {
  if (ref.space == BufferRef::Space::kConstant) return bytes == 0;
  if (ref.space == BufferRef::Space::kParameter) {
    const Parameter& parameter = program.parameters[ref.index];
    return parameter.device == device && bytes <= parameter.bytes - ref.offset;
  }
  const auto [begin, end] = ArenaPart(program, device);
  return ref.offset >= begin && bytes <= end - ref.offset;
}

bool IsWellPlaced(const Program& program, const Launch& launch) {
  if (!IsDevice(program, launch.device) || !IsDevice(program, launch.source_device)) return false;
  if (launch.transfer_bytes == 0) {
    return std::ranges::all_of(launch.buffers, [&](const BufferRef& ref) {
      return Holds(program, launch.device, ref, 0);
    });
  }
  return launch.transfer_bytes > 0 && launch.buffers.size() == 2 &&
         Holds(program, launch.device, launch.buffers[0], launch.transfer_bytes) &&
         Holds(program, launch.source_device, launch.buffers[1], launch.transfer_bytes);
}

absl::Status ValidateLaunch(const Program& program, size_t position) {
  const Launch& launch = program.launches[position];
  if (!IsIndex(launch.kernel, program.kernels)) {
    return Inconsistent("launch ", position, " names kernel ", launch.kernel, " of ",
                        program.kernels.size());
  }
  if (const std::optional<GpuLaunchShape>& gpu = program.kernels[launch.kernel].gpu;
      gpu && (std::ssize(launch.buffers) < gpu->buffers ||
              std::ssize(launch.variables) < gpu->variables)) {
    return Inconsistent("launch ", position, " gives its kernel too few arguments");
  }
  for (const BufferRef& ref : launch.buffers) {
    const std::optional<int64_t> bytes = ReferredBytes(program, ref);
    if (!bytes) return Inconsistent("launch ", position, " names a buffer that does not exist");
    if (ref.offset < 0 || ref.offset > *bytes) {
      return Inconsistent("launch ", position, " has offset ", ref.offset, " into a buffer of ",
                          *bytes, " bytes");
    }
  }
  if (!IsWellPlaced(program, launch)) {
    return Inconsistent("launch ", position, " reaches memory that its device does not hold");
  }
  for (const int32_t variable : launch.variables) {
    if (!IsIndex(variable, program.variables)) {
      return Inconsistent("launch ", position, " names variable ", variable, " of ",
                          program.variables.size());
    }
  }
  return absl::OkStatus();
}

bool IsTensorMap(const TensorMap& map, const GpuLaunchShape& shape) {
  constexpr size_t kMostDimensions = 5;
  constexpr int32_t kLongestBox = 256;
  return map.buffer >= 0 && map.buffer < shape.buffers && map.offset >= -kMaxBytes &&
         map.offset <= kMaxBytes && !map.dimensions.empty() &&
         map.dimensions.size() <= kMostDimensions &&
         std::ranges::all_of(
             map.dimensions,
             [](const TensorMap::Dimension& dimension) {
               return dimension.box >= 1 && dimension.box <= kLongestBox;
             });
}

bool IsLaunchShape(const GpuLaunchShape& shape) {
  constexpr size_t kMostTensorMaps = 16;
  return shape.threads >= 1 && shape.buffers >= 0 && shape.variables >= 0 &&
         shape.tensor_maps.size() <= kMostTensorMaps &&
         std::ranges::all_of(shape.tensor_maps,
                             [&](const TensorMap& map) { return IsTensorMap(map, shape); });
}

// How many dimensions each of the call's tensors has; 0 if its operation is unknown, or has the
// wrong number of windows.
size_t RankOf(const LibraryCall& call) {
  const size_t axes = call.windows.size();
  switch (call.operation) {
    case LibraryCall::Operation::kProduct:
      return axes == 0 ? 3 : 0;
    case LibraryCall::Operation::kConvolution:
    case LibraryCall::Operation::kFilterGradient:
      return axes == 2 || axes == 3 ? 2 + axes : 0;
    case LibraryCall::Operation::kAttention:
      return axes == 0 ? 4 : 0;
  }
  return 0;
}

bool IsLibraryCall(const LibraryCall& call, const GpuLaunchShape& shape) {
  using Role = LibraryTensor::Role;
  const size_t rank = RankOf(call);
  const auto is_tensor = [&](const LibraryTensor& tensor) {
    return tensor.role <= Role::kLogTotals && call.Find(tensor.role) == &tensor &&
           tensor.buffer >= 0 && tensor.buffer < shape.buffers &&
           ElementBytes({.dtype = tensor.dtype}) > 0 && tensor.dimensions.size() == rank;
  };
  const auto has = [&](Role role) { return call.Find(role) != nullptr; };
  return rank > 0 && std::ranges::all_of(call.tensors, is_tensor) && has(Role::kOutput) &&
         has(Role::kA) && has(Role::kB) &&
         has(Role::kValues) == (call.operation == LibraryCall::Operation::kAttention) &&
         std::isfinite(call.scale) && call.algorithm >= 0;
}

}  // namespace

int ElementBytes(const Parameter& parameter) {
  const absl::string_view name = parameter.dtype;
  if (name == "bool") return 1;
  if (name == "index") return 8;
  const size_t digits = name.find_first_of("0123456789");
  if (digits == absl::string_view::npos) return 0;
  for (const int bytes : {1, 2, 4, 8}) {
    if (absl::StartsWith(name.substr(digits), absl::StrCat(8 * bytes))) return bytes;
  }
  return 0;
}

absl::Status ValidateKernel(const Kernel& kernel) {
  if (!IsIndex(kernel.entry_offset, kernel.code)) {
    return Inconsistent("kernel ", kernel.key.Hex(), " starts outside its code");
  }
  if (kernel.tasks < 0 || kernel.task_cost < 0 || !IsSize(kernel.scratch_bytes)) {
    return Inconsistent("kernel ", kernel.key.Hex(), " has a negative or absurd size");
  }
  if (const TaskParts& parts = kernel.parts;
      parts.most < 1 || parts.most > kMostTaskParts || parts.repeated_cost < 0) {
    return Inconsistent("kernel ", kernel.key.Hex(), " has impossible task parts");
  }
  if (kernel.gpu && (!IsLaunchShape(*kernel.gpu) || kernel.tasks > INT32_MAX)) {
    return Inconsistent("kernel ", kernel.key.Hex(), " has an impossible launch shape");
  }
  if (kernel.library && (!kernel.gpu || !IsLibraryCall(*kernel.library, *kernel.gpu))) {
    return Inconsistent("kernel ", kernel.key.Hex(), " has an impossible library call");
  }
  return absl::OkStatus();
}

absl::Status ValidateProgram(const Program& program) {
  if (!IsTargetName(program.target.name)) return Inconsistent("its target has no proper name");
  if (!IsSize(program.arena_bytes)) {
    return Inconsistent("its arena has ", program.arena_bytes, " bytes");
  }
  if (const std::vector<int64_t>& ends = program.arena_ends;
      !ends.empty() && (std::ssize(ends) > kMaxDevices || !std::ranges::is_sorted(ends) ||
                        ends.front() < 0 || ends.back() != program.arena_bytes)) {
    return Inconsistent("its devices' parts do not add up to its arena");
  }
  for (size_t i = 0; i < program.parameters.size(); ++i) {
    const Parameter& parameter = program.parameters[i];
    if (!IsDevice(program, parameter.device)) {
      return Inconsistent("parameter ", i, " is on device ", parameter.device);
    }
    if (!IsSize(parameter.bytes)) {
      return Inconsistent("parameter ", i, " has ", parameter.bytes, " bytes");
    }
    const int element_bytes = ElementBytes(parameter);
    if (parameter.bytes > 0 && (element_bytes == 0 || parameter.bytes % element_bytes != 0)) {
      return Inconsistent("parameter ", i, " is not a whole number of elements of a known type");
    }
  }
  for (size_t i = 0; i < program.variables.size(); ++i) {
    if (program.variables[i].min > program.variables[i].max) {
      return Inconsistent("variable ", i, " has no allowed value");
    }
  }
  for (const Kernel& kernel : program.kernels) UOPD_RETURN_IF_ERROR(ValidateKernel(kernel));
  for (size_t i = 0; i < program.launches.size(); ++i) {
    UOPD_RETURN_IF_ERROR(ValidateLaunch(program, i));
  }
  return absl::OkStatus();
}

}  // namespace uopd
