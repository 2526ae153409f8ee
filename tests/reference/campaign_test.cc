#include "tests/reference/campaign.h"

#include "gtest/gtest.h"

namespace uopd::reference {
namespace {

TEST(RandomGraphs, CompileToWhatTheInterpreterComputes) {
  const Tally tally = RunCampaign(0, 500, [](const std::string& failure) {
    ADD_FAILURE() << failure;
    return false;
  });
  EXPECT_EQ(tally.graphs, 500);
  EXPECT_GT(tally.threaded_programs, 0);
  EXPECT_LT(tally.unspecified_elements, tally.elements / 10);
}

}  // namespace
}  // namespace uopd::reference
