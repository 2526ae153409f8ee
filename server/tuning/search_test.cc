#include "server/tuning/search.h"

#include <gtest/gtest.h>

#include <map>

namespace uopd {
namespace {

// A choice of steps, on a device where the default kernel takes one second.
struct Choice {
  double first_timing = 1;
  double second_timing = 1;
  double share_won = 1;
  std::string fault;
  std::vector<std::string> neighbours;
};

SearchResult SearchAmong(std::map<std::string, Choice> choices,
                         const std::optional<std::string>& guess = {}, bool has_time = true) {
  const auto trial = [&](const Kernel& kernel, bool thorough) {
    const Choice& choice = choices.at(kernel.code);
    v1::TrialResult result;
    result.set_fault(choice.fault);
    result.set_reference_seconds(1);
    result.set_candidate_seconds(thorough ? choice.second_timing : choice.first_timing);
    result.set_share_won(choice.share_won);
    return result;
  };
  return SearchKernel({}, guess,
                      {.neighbours = [&](const std::string& at) { return choices[at].neighbours; },
                       .compile = [](const std::string& steps) { return Kernel{.code = steps}; },
                       .trial = trial,
                       .has_time = [&] { return has_time; }})
      .value();
}

TEST(Search, AFastButWrongCandidateLosesToASlowerRightOne) {
  const SearchResult result = SearchAmong({{"", {.neighbours = {"wrong", "right"}}},
                                           {"wrong", {0.1, 0.1, 1, "other values"}},
                                           {"right", {0.8, 0.8}}});
  EXPECT_EQ(result.steps, "right");
  EXPECT_EQ(result.rejected, 1);
  EXPECT_EQ(result.seconds_after, 0.8);
}

TEST(Search, LuckAndNoiseDoNotWin) {
  const SearchResult result = SearchAmong({{"", {.neighbours = {"lucky", "noisy"}}},
                                           {"lucky", {0.5, 0.99}},
                                           {"noisy", {0.9, 0.9, 0.6}}});
  EXPECT_FALSE(result.winner);
  EXPECT_EQ(result.seconds_after, result.seconds_before);
}

TEST(Search, TheBeamAlsoFollowsTheSecondBest) {
  EXPECT_EQ(SearchAmong({{"", {.neighbours = {"best", "second"}}},
                         {"best", {0.8, 0.8, 1, "", {"", "second"}}},
                         {"second", {0.9, 0.9, 1, "", {"beyond"}}},
                         {"beyond", {0.5, 0.5}}})
                .steps,
            "beyond");
}

TEST(Search, StepsThatWonOnASimilarKernelAreTriedFirst) {
  EXPECT_EQ(SearchAmong({{"known", {0.7, 0.7}}}, "known", /*has_time=*/false).steps, "known");
}

}  // namespace
}  // namespace uopd
