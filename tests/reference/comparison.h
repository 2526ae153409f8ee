#ifndef UOPD_TESTS_REFERENCE_COMPARISON_H_
#define UOPD_TESTS_REFERENCE_COMPARISON_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tests/reference/example.h"
#include "tests/reference/interpreter.h"

namespace uopd::reference {

struct Tally {
  int64_t graphs = 0;
  int64_t programs = 0;
  int64_t threaded_programs = 0;  // With a launch that was offered to several CPU threads.
  int64_t elements = 0;           // That a graph changes, in each program.
  int64_t unspecified_elements = 0;
};

// A block's values in memory, between filler bytes that no program may change.
struct BlockImage {
  BlockImage(const Example::Block& block, int64_t before, int64_t after);

  // DATA_LOSS if `now`, the bytes after a run, shows a stray write.
  absl::StatusOr<Scalars> Read(absl::string_view now) const;

  DType type;
  int64_t begin;
  int64_t end;
  std::string bytes;
};

// Images for a device whose pages can't be guarded. Unless `aligned`, each block starts one element
// past a 64-byte boundary.
std::vector<BlockImage> DeviceImages(const Example& example, bool aligned);

// What the interpreter says of an example, which must outlive this.
class Expectation {
 public:
  // FAILED_PRECONDITION if the example itself is at fault.
  static absl::StatusOr<Expectation> Of(const Example& example);

  // DATA_LOSS, naming the first wrong elements, unless `blocks` is a correct result.
  absl::Status Check(const std::vector<Scalars>& blocks) const;

  // Counts one more program.
  void Count(Tally& tally) const;

 private:
  Expectation(const Example& example, std::vector<Estimates> blocks)
      : example_(&example), blocks_(std::move(blocks)) {}

  const Example* example_;
  std::vector<Estimates> blocks_;
};

// Checks what `run` makes of the example's aligned images, and of its unaligned ones.
absl::Status CompareImages(
    const Example& example, Tally* tally,
    absl::FunctionRef<absl::StatusOr<std::vector<Scalars>>(const std::vector<BlockImage>&)> run);

}  // namespace uopd::reference

#endif  // UOPD_TESTS_REFERENCE_COMPARISON_H_
