#include "tuner/search.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "ops/ladder.h"
#include "ops/registry.h"
#include "tests/support/environment.h"
#include "tuner/schedule.h"

namespace tilewright::tuner {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

// A kernel that is never run, with 8 x 8 x 6 configs, of which those that need too much memory are invalid.
class PaperKernel final : public Kernel {
 public:
  PaperKernel()
      : Kernel({"paper",
                Tier::simd,
                1,
                {{"rows", {1, 2, 4, 8, 16, 32, 64, 128}},
                 {"columns", {1, 2, 4, 8, 16, 32, 64, 128}},
                 {"stages", {1, 2, 3, 4, 5, 6}}}}) {}

  Params default_params(const Problem&, const DeviceInfo&) const override {
    return {{"rows", 2}, {"columns", 2}, {"stages", 1}};
  }
  std::optional<std::string> why_unfit(const Problem&, const Params& params, const DeviceInfo&) const override {
    if (params.at("rows") * params.at("columns") * params.at("stages") > 8192) return "too large";
    return std::nullopt;
  }
  Probe probe(const Problem& problem, const Params& params, const DeviceInfo&) const override {
    return {problem, params};
  }
  std::unique_ptr<Launcher> bind(const Problem&, const Params&, Device&, std::span<const Function>) const override {
    return nullptr;
  }
};

Config paper(int64_t rows, int64_t columns, int64_t stages) {
  return {"paper", {{"rows", rows}, {"columns", columns}, {"stages", stages}}};
}

// 100 us at 32 x 16 x 3, and slower with each step away from there.
double bowl(const Config& config) {
  const auto steps = [&](const char* name, double best) { return std::abs(std::log2(config.params.at(name) / best)); };
  return 100 * (1 + 0.1 * steps("rows", 32) + 0.1 * steps("columns", 16) + 0.1 * steps("stages", 3));
}

// Each trial advances its own clock.
struct PaperTrials final : Trials {
  double sample_us(const Config& config) override {
    sampled.insert(config.text());
    now += 0.01;
    return time_us(config) * random.uniform(1 - noise, 1 + noise);
  }
  Verdict verify(const Config& config) override {
    verified.push_back(config.text());
    now += 0.5;
    return {.failure = is_wrong(config) ? "row 3 is off" : ""};
  }

  std::function<double(const Config&)> time_us = bowl;
  std::function<bool(const Config&)> is_wrong = [](const Config&) { return false; };
  double noise = 0.01;
  Random random{1};
  double now = 0;
  std::set<std::string> sampled;
  std::vector<std::string> verified;
};

class Searching : public ::testing::Test {
 protected:
  Allowance allowance(double share, double budget) {
    return {[this] { return trials.now; }, share, budget, 0.5};
  }
  SearchResult run(double share = 1000, double budget = 1000, const std::vector<Config>& seeds = {}) {
    return search(space, trials, start, seeds, allowance(share, budget));
  }

  PaperKernel kernel;
  std::vector<const Kernel*> kernels{&kernel};
  Problem problem = parse_problem("gemm:m=1,n=1,k=1");
  DeviceInfo device;
  SearchSpace space{kernels, problem, device};
  PaperTrials trials;
  Config start = paper(2, 2, 1);
};

TEST_F(Searching, FindsTheBestConfigWithAFractionOfTheSpace) {
  const SearchResult result = run();
  ASSERT_TRUE(result.config);
  EXPECT_EQ(result.config->text(), paper(32, 16, 3).text());
  EXPECT_NEAR(result.time_us, 100, 2);
  EXPECT_NEAR(result.default_us, bowl(start), 3);
  EXPECT_LT(result.candidates, 8 * 8 * 6 / 5);
  EXPECT_THAT(trials.verified, ElementsAre(result.config->text()));
  for (const std::string& text : trials.sampled) EXPECT_TRUE(space.contains(Config::parse(text))) << text;
}

TEST_F(Searching, IsNotMisledByAMachineThatDrifts) {
  trials.time_us = [&](const Config& config) { return bowl(config) * (1 + std::sin(trials.now) / 3); };
  EXPECT_LT(bowl(run().config.value()), 105);
}

TEST_F(Searching, StartsFromANeighboursWinnerAndIgnoresAnInvalidOne) {
  const Config island = paper(64, 64, 2);
  trials.time_us = [&](const Config& config) { return config == island ? 50 : config == start ? 100 : 200; };
  EXPECT_EQ(run(1000, 1000, {paper(128, 128, 6), {"unknown"}, island}).config, island);
  EXPECT_THAT(trials.sampled, Not(Contains(paper(128, 128, 6).text())));
}

TEST_F(Searching, ChangesASecondParameterWhereOneAloneIsInvalid) {
  const std::vector<Config> neighbours = space.neighbours(paper(64, 64, 2));
  EXPECT_THAT(neighbours, Contains(paper(128, 32, 2)));
  EXPECT_THAT(neighbours, Not(Contains(paper(128, 64, 2))));
}

TEST_F(Searching, RecordsTheDefaultWhenDifferencesAreOnlyNoise) {
  trials.time_us = [](const Config&) { return 100; };
  trials.noise = 0.2;
  int false_winners = 0;
  for (int attempt = 0; attempt < 20; ++attempt) {
    const SearchResult result = run(1e9, 1e9);
    false_winners += result.config.value() == start ? 0 : 1;
    if (result.config == start) {
      EXPECT_EQ(result.time_us, result.default_us);
    }
  }
  // Each of three finalists has one chance in fifty.
  EXPECT_LE(false_winners, 3);
}

TEST_F(Searching, DoesNotWanderAmongParametersThatMakeNoDifference) {
  trials.time_us = [](const Config& config) { return config.params.at("stages") == 1 ? 200 : 100; };
  trials.noise = 0.05;
  const SearchResult result = run();
  EXPECT_NEAR(result.time_us, 100, 5);
  EXPECT_LT(result.candidates, 8 * 8 * 6 / 4);
}

TEST_F(Searching, IsNotMisledByInterruptions) {
  trials.time_us = [&](const Config& config) { return bowl(config) + (trials.random.below(10) == 0 ? 4000 : 0); };
  EXPECT_LT(bowl(run().config.value()), 105);
}

TEST_F(Searching, NeverChoosesAFastConfigThatIsWrong) {
  trials.is_wrong = [](const Config& config) { return config.params.at("stages") == 3; };
  const SearchResult result = run();
  EXPECT_NE(result.config.value().params.at("stages"), 3);
  EXPECT_LT(result.time_us, 110);
  EXPECT_THAT(result.rejected, Contains(Field(&Rejection::config, paper(32, 16, 3))));
}

TEST_F(Searching, RecordsTheDefaultWhenEveryFasterConfigIsWrong) {
  trials.is_wrong = [](const Config&) { return true; };
  EXPECT_EQ(run().config, start);
}

TEST_F(Searching, ACandidateThatFailsToCompileIsLostAndNothingElse) {
  trials.time_us = [](const Config& config) {
    if (config.params.at("rows") == 4) fail(ErrorKind::compile, "the compiler gave up");
    return bowl(config);
  };
  const SearchResult result = run();
  EXPECT_EQ(result.config, paper(32, 16, 3));
  EXPECT_THAT(result.rejected, Contains(Field(&Rejection::reason, "the compiler gave up")));
}

TEST_F(Searching, FailsIfTheDefaultStopsRunning) {
  trials.time_us = [&](const Config& config) {
    if (config == start && trials.now > 0.03) fail(ErrorKind::device, "the card is gone");
    return bowl(config);
  };
  EXPECT_THAT(test::error_of([&] { run(); }), HasSubstr("the card is gone"));
}

TEST_F(Searching, EndsWithinItsShareWithWhatItHasFound) {
  const SearchResult result = run(3, 1000);
  EXPECT_LE(trials.now, 3.1);
  EXPECT_LT(result.time_us, 0.9 * result.default_us);
}

TEST_F(Searching, OverrunsATinyShareButNotTheBudget) {
  EXPECT_NE(run(0, 1.5).config.value(), start);
  EXPECT_LE(trials.now, 1.6);
}

TEST_F(Searching, HasNoResultIfTheBudgetIsTooShortToConfirmOne) {
  EXPECT_FALSE(run(0.5, 0.5).config);
  EXPECT_LE(trials.now, 0.5);
}

TEST_F(Searching, WithoutTimingsVerifiesCandidatesUntilItsShareEnds) {
  trials.is_wrong = [](const Config& config) { return config == paper(4, 2, 1); };
  const SearchResult result = verify_candidates(space, trials, start, {}, allowance(2, 1000));
  EXPECT_EQ(result.candidates, 4);
  EXPECT_EQ(trials.verified.front(), start.text());
  EXPECT_THAT(result.rejected, ElementsAre(Field(&Rejection::config, paper(4, 2, 1))));
  EXPECT_THAT(trials.sampled, IsEmpty());
}

TEST(Statistics, TheIntervalOfFifteenSamplesLeavesOutThreeAtEachEnd) {
  const Estimate result = estimate({15, 1, 14, 2, 13, 3, 12, 4, 11, 5, 10, 6, 9, 7, 8});
  EXPECT_THAT((std::vector{result.low, result.median, result.high}), ElementsAre(4, 8, 12));
  const Estimate two = estimate({4, 2});
  EXPECT_THAT((std::vector{two.low, two.median, two.high}), ElementsAre(2, 3, 4));
}

TEST(Statistics, EachOfAPairGoesFirstInTurn) {
  std::string order;
  const auto sampler = [&](char name, double time_us) {
    return [&order, name, time_us] {
      order += name;
      return time_us;
    };
  };
  PairedTimes times(sampler('s', 3), sampler('b', 4));
  for (int pair = 0; pair < 3; ++pair) times.add_pair();
  EXPECT_EQ(order, "sbbssb");
  EXPECT_EQ(times.ratio().median, 0.75);
  EXPECT_EQ(times.baseline_us(), 4);
}

TEST(Scheduling, ListsEachTunableBucketOnce) {
  std::vector<Demand> problems;
  for (const char* line : {"gemm:m=7,n=256,k=256", "gemm:m=8,n=256,k=256", "gemm:m=9,n=256,k=256",
                           "gemm:m=0,n=256,k=256", "gemm:m=64,n=256,k=256,deterministic=1", "gemm:m=7,n=4096,k=256"}) {
    problems.push_back({parse_problem(line)});
  }
  const std::vector<Task> tasks = list_tasks(problems, describe_gpu("sm_80"));
  ASSERT_EQ(tasks.size(), 3);
  EXPECT_EQ(tasks[0].problem.line(), "gemm:m=7,n=256,k=256");
  EXPECT_EQ(tasks[1].problem.line(), "gemm:m=9,n=256,k=256");
}

TEST(Scheduling, WeighsABucketByTheTimeThatATokenSpendsInIt) {
  const auto weight = [](const char* line, int64_t uses) {
    return list_tasks({{parse_problem(line), uses}}, describe_gpu("sm_80")).at(0).weight;
  };
  const double layer = weight("gemm:m=1,n=4096,k=4096", 1);
  EXPECT_NEAR(weight("gemm:m=1,n=4096,k=4096", 32) / layer, 32, 0.1);
  EXPECT_NEAR(weight("gemm:m=1,n=8192,k=4096", 1) / layer, 2, 0.1);
  EXPECT_NEAR(weight("gemm:m=4,n=4096,k=4096", 1) / layer, 0.25, 0.01);
}

TEST(Scheduling, SharesByWeightAndPassesOnWhatIsLeftOver) {
  const Problem problem = parse_problem("gemm:m=1,n=1,k=1");
  double now = 100;
  Schedule schedule({{problem, 6}, {problem, 3}, {problem, 1}}, 50, [&] { return now; });
  const Allowance first = schedule.next().value().allowance;
  EXPECT_DOUBLE_EQ(first.share_ends, 130);
  EXPECT_DOUBLE_EQ(first.budget_ends, 150 + kGraceSeconds);
  now = 110;
  schedule.finish({.config = Config{"any"}});
  const Allowance second = schedule.next().value().allowance;
  EXPECT_DOUBLE_EQ(second.share_ends, 140);
  EXPECT_DOUBLE_EQ(second.budget_ends, 150);
  now = 150;
  EXPECT_FALSE(schedule.next());
}

TEST(Scheduling, PassesOverATaskThatCouldNotBeVerifiedInTime) {
  const Problem problem = parse_problem("gemm:m=1,n=1,k=1");
  double now = 0;
  Schedule schedule({{problem, 3, 1e9}, {problem, 2, 2e9}, {problem, 1, 1e8}}, 20, [&] { return now; });
  schedule.next();
  now = 10;
  schedule.finish({.config = Config{"any"}, .verify_seconds = 8});
  EXPECT_EQ(schedule.next().value().task.weight, 1);
}

}  // namespace
}  // namespace tilewright::tuner
