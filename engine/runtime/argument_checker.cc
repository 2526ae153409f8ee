#include "engine/runtime/argument_checker.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "engine/program/status_macros.h"
#include "engine/program/validate.h"

namespace uopd {
namespace {

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

bool MayOverlap(const Parameter& a, const Parameter& b) {
  return (!a.written && !b.written) || (a.alias_group != 0 && a.alias_group == b.alias_group);
}

}  // namespace

ArgumentChecker::ArgumentChecker(const Program& program) : program_(program) {
  alignments_.reserve(program.parameters.size());
  for (const Parameter& parameter : program.parameters) {
    alignments_.push_back(ElementBytes(parameter));
  }
}

absl::Status ArgumentChecker::Check(absl::Span<const Region> buffers,
                                    absl::Span<const int64_t> variables) const {
  if (buffers.size() != program_.parameters.size()) {
    return Refuse("the program takes ", program_.parameters.size(), " buffers, but was given ",
                  buffers.size());
  }
  if (variables.size() != program_.variables.size()) {
    return Refuse("the program takes ", program_.variables.size(), " variables, but was given ",
                  variables.size());
  }
  for (size_t i = 0; i < variables.size(); ++i) {
    const Variable& bounds = program_.variables[i];
    if (variables[i] < bounds.min || variables[i] > bounds.max) {
      return Refuse("variable ", i, " is ", variables[i], ", outside its bounds [", bounds.min,
                    ", ", bounds.max, "]");
    }
  }
  for (size_t i = 0; i < buffers.size(); ++i) UOPD_RETURN_IF_ERROR(CheckBuffer(i, buffers[i]));
  return CheckOverlaps(buffers);
}

absl::Status ArgumentChecker::CheckBuffer(size_t position, const Region& buffer) const {
  const Parameter& parameter = program_.parameters[position];
  if (parameter.bytes == 0) return absl::OkStatus();
  if (buffer.bytes != parameter.bytes) {
    return Refuse("buffer ", position, " has ", buffer.bytes, " bytes, but the program needs ",
                  parameter.bytes, " (", parameter.bytes / alignments_[position], " of ",
                  parameter.dtype, ")");
  }
  if (buffer.data == nullptr) return Refuse("buffer ", position, " is null");
  // CPU kernels assume no alignment. Weights that are mapped from a file may start at any byte.
  if (program_.target.device != DeviceKind::kCpu &&
      (reinterpret_cast<uintptr_t>(buffer.data) & (alignments_[position] - 1)) != 0) {
    return Refuse("buffer ", position, " is not aligned to the ", alignments_[position],
                  " bytes of a ", parameter.dtype);
  }
  return absl::OkStatus();
}

absl::Status ArgumentChecker::CheckOverlaps(absl::Span<const Region> buffers) const {
  struct Extent {
    uintptr_t begin;
    size_t position;
  };
  absl::InlinedVector<Extent, 32> extents;
  extents.reserve(buffers.size());
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Parameter& parameter = program_.parameters[i];
    if (parameter.bytes > buffers[i].absent_bytes && (parameter.read || parameter.written)) {
      extents.push_back({reinterpret_cast<uintptr_t>(buffers[i].data), i});
    }
  }
  std::ranges::sort(extents, {}, &Extent::begin);
  for (auto* first = extents.begin(); first != extents.end(); ++first) {
    const Parameter& parameter = program_.parameters[first->position];
    const uintptr_t end = first->begin + parameter.bytes - buffers[first->position].absent_bytes;
    for (auto* second = first + 1; second != extents.end() && second->begin < end; ++second) {
      if (MayOverlap(parameter, program_.parameters[second->position])) continue;
      const auto [low, high] = std::minmax(first->position, second->position);
      return Refuse("buffers ", low, " and ", high,
                    " overlap and one is written, but the program was not compiled for that");
    }
  }
  return absl::OkStatus();
}

}  // namespace uopd
