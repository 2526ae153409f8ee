#ifndef UOPD_ENGINE_RUNTIME_ARGUMENT_CHECKER_H_
#define UOPD_ENGINE_RUNTIME_ARGUMENT_CHECKER_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "engine/program/program.h"
#include "engine/runtime/device.h"

namespace uopd {

// Checks what a program's code assumes about its arguments, as Executable::Run describes.
class ArgumentChecker {
 public:
  // `program` is valid and outlives this.
  explicit ArgumentChecker(const Program& program);

  absl::Status Check(absl::Span<const Region> buffers, absl::Span<const int64_t> variables) const;

 private:
  absl::Status CheckBuffer(size_t position, const Region& buffer) const;
  absl::Status CheckOverlaps(absl::Span<const Region> buffers) const;

  const Program& program_;
  std::vector<int> alignments_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_ARGUMENT_CHECKER_H_
