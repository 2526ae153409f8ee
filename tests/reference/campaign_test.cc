#include "tests/reference/campaign.h"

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

}  // namespace
}  // namespace uopd::reference
