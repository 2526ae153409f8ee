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
  int pairs = 11;
  double delay = 0;
  int64_t tasks = 8;
};

using Choices = std::map<std::string, Choice>;

SearchResult SearchAmong(const Choices& choices, const std::optional<std::string>& guess = {},
                         int trials_left = 1000, const SearchProgress& earlier = {}) {
  const auto about = [&](const std::string& steps) {
    return choices.contains(steps) ? choices.at(steps) : Choice();
  };
  const auto trial = [&](const Kernel& kernel, Look look) {
    --trials_left;
    const Choice choice = about(kernel.code);
    v1::TrialResult result;
    if (look == Look::kValues) result.set_fault(choice.fault);
    result.set_reference_seconds(1);
    result.set_candidate_seconds(look == Look::kFirst ? choice.first_timing : choice.second_timing);
    result.set_pairs(choice.pairs);
    result.set_delay_seconds(choice.delay);
    result.set_share_won(choice.share_won);
    return result;
  };
  return SearchKernel({}, earlier, guess,
                      {.neighbours = [&](const std::string& at) { return about(at).neighbours; },
                       .compile =
                           [&](const std::string& steps) {
                             return Kernel{.code = steps, .tasks = about(steps).tasks};
                           },
                       .compiles_at_once = 2,
                       .trial = trial,
                       .has_time = [&](double) { return trials_left > 0; },
                       .fewest_tasks = 8})
      .value();
}

TEST(Search, AFastButWrongCandidateLosesToASlowerRightOne) {
  const SearchResult result = SearchAmong({{"", {.neighbours = {"wrong", "worse", "right"}}},
                                           {"worse", {0.2, 0.2, 1, "other values"}},
                                           {"wrong", {0.1, 0.1, 1, "other values"}},
                                           {"right", {0.8, 0.8}}});
  EXPECT_EQ(result.winner->code, "right");
  EXPECT_EQ(result.faults.size(), 2);
  EXPECT_EQ(result.seconds_after, 0.8);
}

TEST(Search, ACompileThatWasKilledIsNotRecordedAsALoss) {
  const SearchTools tools = {.compile = [](const std::string&) -> absl::StatusOr<Kernel> {
                               return absl::UnavailableError("killed");
                             },
                             .compiles_at_once = 1};
  EXPECT_TRUE(absl::IsUnavailable(SearchKernel({}, {}, "guess", tools).status()));
}

TEST(Search, LuckAndNoiseDoNotWin) {
  const SearchResult result = SearchAmong({{"", {.neighbours = {"lucky", "noisy"}}},
                                           {"lucky", {0.5, 0.99}},
                                           {"noisy", {0.9, 0.9, 0.6}}});
  EXPECT_FALSE(result.winner);
  EXPECT_EQ(result.seconds_after, result.seconds_before);
}

TEST(Search, ManyPairsNeedASmallerShareOfWins) {
  for (const int pairs : {11, 200}) {
    const Choice close = {0.9, 0.9, 0.65, "", {}, pairs};
    EXPECT_EQ(SearchAmong({{"close", close}}, "close").winner.has_value(), pairs == 200);
  }
}

TEST(Search, ACandidateThatPassesItsCostToTheNextKernelDoesNotWin) {
  for (const double delay : {0.02, 0.15}) {
    const Choice hasty = {.first_timing = 0.8, .second_timing = 0.8, .delay = delay};
    EXPECT_EQ(SearchAmong({{"hasty", hasty}}, "hasty").winner.has_value(), delay == 0.02);
  }
}

TEST(Search, ACandidateWithTooFewTasksIsNotTried) {
  const Choice serial = {.first_timing = 0.5, .second_timing = 0.5, .tasks = 7};
  EXPECT_EQ(SearchAmong({{"serial", serial}}, "serial").candidates, 0);
}

TEST(Search, TheBeamAlsoFollowsTheSecondBest) {
  EXPECT_EQ(SearchAmong({{"", {.neighbours = {"best", "second"}}},
                         {"best", {0.8, 0.8, 1, "", {"", "second"}}},
                         {"second", {0.9, 0.9, 1, "", {"beyond"}}},
                         {"beyond", {0.5, 0.5}}})
                .progress.best,
            "beyond");
}

TEST(Search, StepsThatWonOnASimilarKernelAreTriedFirst) {
  EXPECT_EQ(SearchAmong({{"known", {0.7, 0.7}}}, "known", /*trials_left=*/0).progress.best,
            "known");
}

TEST(Search, StepsThatGainApartAreTriedTogether) {
  const Choices choices = {{"", {.neighbours = {"a=2", "a=8", "b=2"}}},
                           {"a=2", {0.985, 0.985}},
                           {"a=8", {0.98, 0.98}},
                           {"b=2", {0.98, 0.98}},
                           {"a=8,b=2", {0.96, 0.96}}};
  EXPECT_EQ(SearchAmong(choices).progress.best, "a=8,b=2");
}

TEST(Search, OneThatIsCutShortGoesOnLaterAndMustBeatItsWinner) {
  for (const double last : {0.79, 0.6}) {
    const Choices choices = {
        {"", {.neighbours = {"a=1", "a=2", "a=3"}}}, {"a=2", {0.8, 0.8}}, {"a=3", {last, last}}};
    const SearchResult first = SearchAmong(choices, {}, /*trials_left=*/2);
    EXPECT_FALSE(first.progress.finished);
    EXPECT_EQ(first.progress.best, "a=2");
    const SearchResult second = SearchAmong(choices, {}, 1000, first.progress);
    EXPECT_TRUE(second.progress.finished);
    EXPECT_EQ(second.candidates, 2);
    EXPECT_EQ(second.winner.has_value(), last == 0.6);
    EXPECT_EQ(second.progress.best, last == 0.6 ? "a=3" : "a=2");
  }
}

}  // namespace
}  // namespace uopd
