#ifndef UOPD_SERVER_TUNING_EXCERPT_H_
#define UOPD_SERVER_TUNING_EXCERPT_H_

#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "engine/ir/uop.h"
#include "engine/program/program.h"

// The parts of a program that trials run.

namespace uopd {

// Some consecutive launches, as a program whose parameters are all the buffers that they use.
struct Excerpt {
  Program program;
  size_t subject = 0;  // The launch of the kernel that is being tuned.

  int64_t bytes() const;
  // With `kernel` in place of the subject's, in that launch alone.
  Program With(const Kernel& kernel) const;
};

// `asts` are those of `whole`'s kernels.
Excerpt Alone(const Program& whole, absl::Span<const UOp> asts, size_t launch);

// Also with the launches around it, which decide what it finds in the caches and which pay for what
// it leaves there. They take a few times as long as it does, and with it at most `most_bytes`.
Excerpt AmongNeighbours(const Program& whole, absl::Span<const UOp> asts, size_t launch,
                        int64_t most_bytes);

// How many rows the integers that a kernel loads may pick among, or 0. Indices that reach only a
// few rows of a table would make a gather or a scatter seem to run from the cache.
uint32_t IndexBound(const UOp& ast);

}  // namespace uopd

#endif  // UOPD_SERVER_TUNING_EXCERPT_H_
