#include "tuner/search.h"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "plan/checking/test_case.h"
#include "plan/registry.h"
#include "tests/support/environment.h"
#include "tuner/statistics.h"

namespace tilewright::tuner {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

// A kernel that is never run, with 8 x 8 x 6 configs, of which those that need too much memory are invalid.
struct PaperKernel final : Kernel {
  explicit PaperKernel(std::string_view name = "paper", std::vector<ParameterSpec> more = {})
      : Kernel({std::string(name), Tier::simd, 1, with_tiles(std::move(more))}) {}

  static std::vector<ParameterSpec> with_tiles(std::vector<ParameterSpec> more) {
    const std::vector<int64_t> sizes{1, 2, 4, 8, 16, 32, 64, 128};
    more.insert(more.begin(), {{"rows", sizes}, {"columns", sizes}, {"stages", {1, 2, 3, 4, 5, 6}}});
    return more;
  }

  Params default_params(const Problem&, const DeviceInfo&) const override {
    Params params{{"rows", 2}, {"columns", 2}};
    for (const ParameterSpec& spec : parameters()) params.emplace(spec.name, spec.values.front());
    return params;
  }
  std::optional<double> estimated_cost(const Problem&, const Params& params, const DeviceInfo&) const override {
    return cost_model ? std::optional(cost_model({std::string(name()), params})) : std::nullopt;
  }
  std::optional<std::string> why_unsupported(const Problem&, const Params& params, const DeviceInfo&) const override {
    ++validity_checks;
    if (params.at("rows") * params.at("columns") * params.at("stages") > 8192) return "too large";
    return std::nullopt;
  }
  SelfCheckCase self_check_case(const Problem& problem, const Params& params, const DeviceInfo&) const override {
    return {problem, params};
  }
  std::unique_ptr<Launcher> bind(const Problem&, const Params&, Device&, std::span<const Function>) const override {
    return nullptr;
  }

  std::function<double(const Config&)> cost_model;
  mutable int validity_checks = 0;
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
    ++samples;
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
  int samples = 0;
  std::set<std::string> sampled;
  std::vector<std::string> verified;
};

class Searching : public ::testing::Test {
 protected:
  Allowance allowance(double share, double budget) {
    return {[this] { return trials.now; }, share, budget, 0.5};
  }
  SearchResult run(double share = 1000, double budget = 1000, const std::vector<Config>& seeds = {}) {
    return search(space, trials, start, Starts(space, seeds), allowance(share, budget));
  }

  PaperKernel kernel;
  std::vector<const Kernel*> kernels{&kernel};
  Problem problem = parse_problem("gemm:m=1,n=1,k=1");
  DeviceInfo device{.target = host_target("generic")};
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
  trials.is_wrong = [&](const Config& config) { return config != start; };
  EXPECT_EQ(run().config, start);
  EXPECT_EQ(trials.verified.back(), start.text());
}

TEST_F(Searching, PrefersASlowerConfigToADefaultThatIsWrong) {
  trials.time_us = [&](const Config& config) { return config == start ? 100 : 150; };
  trials.is_wrong = [&](const Config& config) { return config == start; };
  EXPECT_NE(run().config.value(), start);
}

TEST_F(Searching, FailsIfEveryConfigIsWrong) {
  trials.is_wrong = [](const Config&) { return true; };
  EXPECT_THAT(test::error_of([&] { run(); }), HasSubstr("not even the default"));
}

TEST_F(Searching, ALeaderThatStopsRunningIsLostAndNothingElse) {
  int runs = 0;
  trials.time_us = [&](const Config& config) {
    if (config == paper(32, 16, 3) && ++runs > 10) fail(ErrorKind::device, "a rare race");
    return bowl(config);
  };
  const SearchResult result = run();
  EXPECT_THAT(result.rejected, ElementsAre(Field(&Rejection::config, paper(32, 16, 3))));
  EXPECT_LT(result.time_us, 110);
}

TEST_F(Searching, ComesCloseToTheBestUnderNoiseWithAFifthOfAnExhaustiveSearchsSamples) {
  trials.time_us = [&](const Config& config) { return bowl(config) * (trials.random.below(20) == 0 ? 3 : 1); };
  constexpr int kRuns = 40;
  // With the greater noise, a single step of 6% is at the edge of what can be seen.
  for (const auto& [noise, min_close] : {std::pair{0.02, kRuns - 1}, {0.05, kRuns * 3 / 4}}) {
    trials.noise = noise;
    trials.samples = 0;
    int close = 0;
    for (int attempt = 0; attempt < kRuns; ++attempt) close += bowl(run(1e9, 1e9).config.value()) <= 105 ? 1 : 0;
    EXPECT_GE(close, min_close);
    constexpr int kSamplesEach = 6;
    EXPECT_LT(trials.samples / kRuns, std::ssize(space.spread(kernel, 1000)) * kSamplesEach / 5);
  }
}

TEST_F(Searching, TakesADetourWhereOnlyTwoChangesTogetherPay) {
  trials.time_us = [&](const Config& config) {
    return config == paper(4, 4, 1) ? 70 : config == start ? 100 : config == paper(4, 2, 1) ? 110 : 200;
  };
  EXPECT_EQ(run().config, paper(4, 4, 1));
}

TEST_F(Searching, ClimbsInAnotherKernelWhoseDefaultIsALittleSlower) {
  const PaperKernel other("other");
  const std::vector<const Kernel*> both{&kernel, &other};
  const SearchSpace wider(both, problem, device);
  trials.time_us = [](const Config& config) { return config.kernel == "paper" ? 150 : bowl(config); };
  const SearchResult result = search(wider, trials, start, Starts(wider, {}), allowance(1000, 1000));
  EXPECT_EQ(result.config, (Config{"other", paper(32, 16, 3).params}));
}

TEST_F(Searching, PassesOverWhatTheCostModelFindsHopelessAndGoesWhereItPoints) {
  const Config island = paper(64, 16, 5);
  const auto is_hopeless = [](const Config& config) { return config.params.at("columns") == 128; };
  kernel.cost_model = [&](const Config& config) { return config == island ? 1 : is_hopeless(config) ? 9 : 2; };
  trials.time_us = [&](const Config& config) { return config == island ? 50 : 100; };
  EXPECT_EQ(run().config, island);
  for (const std::string& text : trials.sampled) EXPECT_FALSE(is_hopeless(Config::parse(text))) << text;
}

TEST_F(Searching, LooksAtLittleOfAHugeSpaceAndCorrectsItsCostModel) {
  const std::vector<int64_t> values{1, 2, 3, 4};
  PaperKernel huge("huge", {{"a", values}, {"b", values}, {"c", values}, {"d", values}});
  const std::vector<const Kernel*> alone{&huge};
  const SearchSpace wide(alone, problem, device);
  // The model knows nothing of `a`.
  huge.cost_model = bowl;
  trials.time_us = [](const Config& config) { return bowl(config) * (config.params.at("a") == 3 ? 0.8 : 1); };
  const SearchResult result = search(wide, trials, wide.defaults().front(), Starts(wide, {}), allowance(1000, 1000));
  EXPECT_NEAR(result.time_us, 80, 2);
  EXPECT_LT(result.candidates, 120);
  EXPECT_LT(huge.validity_checks, 8 * 8 * 6 * 256 / 10);
}

TEST_F(Searching, ASpreadOfEnoughCombinationsIsTheWholeSpace) {
  std::set<std::string> expected;
  for (int64_t rows = 1; rows <= 128; rows *= 2) {
    for (int64_t columns = 1; columns <= 128; columns *= 2) {
      for (int64_t stages = 1; stages <= 6 && rows * columns * stages <= 8192; ++stages) {
        expected.insert(paper(rows, columns, stages).text());
      }
    }
  }
  for (const Config& config : space.spread(kernel, 1000)) EXPECT_EQ(expected.erase(config.text()), 1);
  EXPECT_THAT(expected, IsEmpty());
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
  const SearchResult result = verify_candidates(space, trials, start, Starts(space, {}), allowance(2, 1000));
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

}  // namespace
}  // namespace tilewright::tuner
