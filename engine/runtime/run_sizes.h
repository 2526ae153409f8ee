#ifndef UOPD_ENGINE_RUNTIME_RUN_SIZES_H_
#define UOPD_ENGINE_RUNTIME_RUN_SIZES_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/types/span.h"
#include "engine/program/program.h"

// A program is planned with every variable at its upper bound. These give what one run needs, from
// its own `variables`. A formula that cannot be evaluated leaves the planned size.

namespace uopd {

// How many of the launch's whole tasks may have work.
int64_t NeededTasks(const Program& program, const Launch& launch,
                    absl::Span<const int64_t> variables);

// A run's arena, and the launches that address it. Those differ from the program's own only in
// their offsets into the arena.
struct RunLayout {
  int64_t arena_bytes = 0;  // At most the program's.
  absl::Span<const Launch> launches;
  std::shared_ptr<const void> owner;  // Keeps `launches` alive.
};

// Places a program's temporaries by their real sizes, and remembers the latest result. Thread-safe
// with no lock, so a forked child cannot inherit a held one.
class ArenaPacker {
 public:
  // `program` is valid and outlives this.
  explicit ArenaPacker(const Program& program);
  ArenaPacker(const ArenaPacker&) = delete;
  ArenaPacker& operator=(const ArenaPacker&) = delete;
  ~ArenaPacker();

  RunLayout For(absl::Span<const int64_t> variables) const;

 private:
  struct Packing;
  using SharedPacking = std::shared_ptr<const Packing>;

  SharedPacking Pack(absl::Span<const int64_t> variables) const;

  const Program& program_;
  // The temporary of each reference to the arena, in the launches' order. Empty if the program is
  // always run as planned.
  std::vector<int32_t> owners_;
  std::vector<int64_t> size_variables_;                   // The positions that formulas name.
  mutable std::atomic<SharedPacking*> latest_ = nullptr;  // Owned.
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_RUN_SIZES_H_
