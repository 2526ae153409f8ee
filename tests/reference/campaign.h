#ifndef UOPD_TESTS_REFERENCE_CAMPAIGN_H_
#define UOPD_TESTS_REFERENCE_CAMPAIGN_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tests/reference/comparison.h"

namespace uopd::reference {

using Comparison = absl::FunctionRef<absl::Status(const Example&, Tally*)>;

using Generator = Example (*)(uint64_t seed);

// Mostly graphs of any ops. One in 50 is attention, and one in 50 is work on rows.
Example MixedExample(uint64_t seed);

struct Campaign {
  uint64_t first = 0;
  uint64_t count = 0;
  int devices = 1;  // That each graph is spread over.
  bool shrink = true;
  Generator generator = MixedExample;
};

// Compares the random examples of seeds [first, first + count), in child processes so that a crash
// or a hang is one more failure. `report` gets each failure with its shrunk graph, and returns
// whether to go on. The caller must have no other threads.
Tally RunCampaign(const Campaign& campaign, Comparison compare,
                  absl::FunctionRef<bool(const std::string&)> report);

// Removes the words that start with `flag`, and returns the rest of the last.
std::string TakeFlag(std::vector<absl::string_view>& words, absl::string_view flag);

// A program's main function, for the words FIRST_SEED COUNT [MAX_FAILURES] and the flags
// --only=attention|rows, --spread=DEVICES and --no-shrink.
int CampaignMain(std::vector<absl::string_view> words, absl::string_view usage, Comparison compare);

}  // namespace uopd::reference

#endif  // UOPD_TESTS_REFERENCE_CAMPAIGN_H_
