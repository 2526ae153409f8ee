#ifndef UOPD_TESTS_REFERENCE_CAMPAIGN_H_
#define UOPD_TESTS_REFERENCE_CAMPAIGN_H_

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "tests/reference/execution.h"

namespace uopd::reference {

// Compares the random examples of seeds [first, first + count), in child processes so that a crash
// or a hang is one more failure. `report` gets each failure with its shrunk graph, and returns
// whether to go on. The caller must have no other threads.
Tally RunCampaign(uint64_t first, uint64_t count,
                  absl::FunctionRef<bool(const std::string&)> report);

}  // namespace uopd::reference

#endif  // UOPD_TESTS_REFERENCE_CAMPAIGN_H_
