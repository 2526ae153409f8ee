#include "engine/runtime/cuda/aligned_copies.h"

#include "engine/program/status_macros.h"

namespace uopd {
namespace {

uint64_t AddressOf(const Region& region) { return reinterpret_cast<uint64_t>(region.data); }

}  // namespace

AlignedCopies::AlignedCopies(const Program& program, absl::Span<const Region> buffers)
    : program_(program), buffers_(buffers) {
  constexpr int64_t kUnit = 256;
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Parameter& parameter = program.parameters[i];
    const bool is_used = parameter.read || parameter.written;
    if (AddressOf(buffers[i]) % 16 == 0 || !is_used || parameter.alias_group != 0) continue;
    copies_.push_back({i, bytes_});
    bytes_ += (parameter.bytes + kUnit - 1) / kUnit * kUnit;
  }
}

absl::Status AlignedCopies::Around(
    const CudaDriver& driver, uint64_t memory, void* stream,
    absl::FunctionRef<absl::Status(absl::Span<const Region>)> run) const {
  if (copies_.empty()) return run(buffers_);
  const auto move = [&](const Region& to, const Region& from) {
    const int64_t bytes = from.bytes - from.absent_bytes;
    if (bytes <= 0) return absl::OkStatus();
    return UOPD_CUDA(driver, cuMemcpyDtoDAsync, AddressOf(to), AddressOf(from), bytes, stream);
  };
  std::vector<Region> aligned(buffers_.begin(), buffers_.end());
  // Even a parameter that is not `read` is copied in: in one round of a program for several
  // devices, it may hold what an earlier round wrote.
  for (const auto& [parameter, offset] : copies_) {
    aligned[parameter].data = reinterpret_cast<void*>(memory + offset);
    UOPD_RETURN_IF_ERROR(move(aligned[parameter], buffers_[parameter]));
  }
  UOPD_RETURN_IF_ERROR(run(aligned));
  for (const Copy& copy : copies_) {
    if (!program_.parameters[copy.parameter].written) continue;
    UOPD_RETURN_IF_ERROR(move(buffers_[copy.parameter], aligned[copy.parameter]));
  }
  return absl::OkStatus();
}

}  // namespace uopd
