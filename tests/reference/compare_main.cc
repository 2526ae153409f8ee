// Compares compiled random graphs with the reference interpreter.
//
// Usage: compare FIRST_SEED COUNT [MAX_FAILURES]

#include <iostream>

#include "absl/strings/numbers.h"
#include "tests/reference/campaign.h"

int main(int argc, char** argv) {
  uint64_t first = 0;
  uint64_t count = 0;
  int64_t max_failures = 10;
  if (argc < 3 || argc > 4 || !absl::SimpleAtoi(argv[1], &first) ||
      !absl::SimpleAtoi(argv[2], &count) ||
      (argc == 4 && !absl::SimpleAtoi(argv[3], &max_failures))) {
    std::cerr << "usage: compare FIRST_SEED COUNT [MAX_FAILURES]\n";
    return 2;
  }
  int64_t failures = 0;
  const uopd::reference::Tally tally =
      uopd::reference::RunCampaign(first, count, [&](const std::string& failure) {
        std::cout << failure << "\n" << std::flush;
        return ++failures < max_failures;
      });
  std::cout << tally.graphs << " graphs agreed and " << failures << " failed: " << tally.programs
            << " programs (" << tally.threaded_programs << " threaded), " << tally.kernels
            << " kernels, " << tally.elements << " elements (" << tally.unspecified_elements
            << " unspecified)\n";
  return failures == 0 ? 0 : 1;
}
