// Compares compiled random graphs with the reference interpreter: on each CPU target that this
// machine runs, or on one device.

#include <memory>
#include <string>
#include <vector>

#include "engine/program/status_macros.h"
#include "engine/runtime/open_device.h"
#include "tests/reference/campaign.h"
#include "tests/reference/execution.h"

namespace uopd::reference {
namespace {

int Main(std::vector<absl::string_view> words) {
  const std::string name = TakeFlag(words, "--device=");
  const std::string target_name = TakeFlag(words, "--target=");
  std::unique_ptr<Device> device;  // Each child opens its own, since drivers don't survive a fork.
  const auto compare = [&](const Example& example, Tally* tally) -> absl::Status {
    if (name.empty()) return Compare(example, tally);
    if (!device) {
      UOPD_ASSIGN_OR_RETURN(device, OpenDevice(name));
    }
    UOPD_ASSIGN_OR_RETURN(const Target target,
                          ParseTarget(target_name.empty() ? device->target().name : target_name));
    return Compare(example, *device, target, tally);
  };
  return CampaignMain(words, "compare [--device=NAME [--target=NAME]]", compare);
}

}  // namespace
}  // namespace uopd::reference

int main(int argc, char** argv) { return uopd::reference::Main({argv + 1, argv + argc}); }
