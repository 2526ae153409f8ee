#include "tests/reference/campaign.h"

#include "engine/runtime/open_device.h"
#include "gtest/gtest.h"
#include "tests/reference/execution.h"

namespace uopd::reference {
namespace {

TEST(RandomGraphs, CompileToWhatTheInterpreterComputes) {
  const auto compare = [](const Example& example, Tally* tally) { return Compare(example, tally); };
  const Tally tally = RunCampaign({.count = 500}, compare, [](const std::string& failure) {
    ADD_FAILURE() << failure;
    return false;
  });
  EXPECT_EQ(tally.graphs, 500);
  EXPECT_GT(tally.threaded_programs, 0);
  EXPECT_LT(tally.unspecified_elements, tally.elements / 10);
}

// Each child opens its own device, since a driver does not survive a fork.
void ExpectAgreement(const Campaign& campaign, const char* name) {
  std::unique_ptr<Device> device;
  const auto compare = [&](const Example& example, Tally* tally) {
    if (!device) device = OpenDevice(name).value();
    return Compare(example, *device, ParseTarget(device->target().name).value(), tally);
  };
  const Tally tally = RunCampaign(campaign, compare, [](const std::string& failure) {
    ADD_FAILURE() << failure;
    return false;
  });
  EXPECT_EQ(tally.graphs, campaign.count);
}

TEST(RandomGraphs, GiveTheSameOnSeveralCpuDevices) {
  ExpectAgreement({.count = 100, .devices = 2}, "cpu:0..1");
  ExpectAgreement({.first = 100, .count = 60, .devices = 3}, "cpu:0..2");
}

TEST(RandomGraphs, GiveTheSameOnOpenCl) { ExpectAgreement({.count = 12}, "opencl"); }

TEST(RandomGraphs, GiveTheSameOnEmulatedCuda) { ExpectAgreement({.count = 30}, "cuda"); }

}  // namespace
}  // namespace uopd::reference
