#include <gmock/gmock.h>

#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <vector>

#include "ops/small/sample/operands.h"
#include "tests/ops/on_device.h"
#include "tests/support/environment.h"

namespace tilewright::sample {
namespace {

using test::OnDevice;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Key;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Settings {
  double temperature = 1;
  int top_k = 0;
  double top_p = 1;
  double min_p = 0;
};

enum class Vary { seed, position };

// Every row has the same logits and settings. Seeds or positions count up, as an engine's do.
TestCase repeated(const Plan& plan, const std::vector<double>& logits, Settings settings, Vary vary = Vary::seed) {
  TestCase inputs(plan.signature(), plan.signature().bounds);
  for (int64_t row = 0; row < inputs[kLogits].extent(0); ++row) {
    for (size_t id = 0; id < logits.size(); ++id) inputs[kLogits].set(logits[id], row, id);
    inputs[kTemperatures].set(settings.temperature, row);
    inputs[kTopK].set(settings.top_k, row);
    inputs[kTopP].set(settings.top_p, row);
    inputs[kMinP].set(settings.min_p, row);
    inputs[kSeeds].set(vary == Vary::seed ? row : 7, row);
    inputs[kPositions].set(vary == Vary::position ? row : 7, row);
  }
  return inputs;
}

std::map<int64_t, int> count_tokens(const TestCase& outputs) {
  std::map<int64_t, int> counts;
  for (int64_t row = 0; row < outputs[kTokens].extent(0); ++row) ++counts[outputs[kTokens].integer(row)];
  return counts;
}

// Pearson's test, five deviations wide. `weights` need not add up to 1.
void expect_distribution(const std::map<int64_t, int>& counts, const std::vector<double>& weights) {
  double draws = 0;
  for (const auto& [token, count] : counts) {
    ASSERT_GT(weights.at(token), 0) << "token " << token << " was drawn";
    draws += count;
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  double chi_squared = 0;
  int freedom = -1;
  for (int64_t token = 0; token < std::ssize(weights); ++token) {
    if (weights[token] == 0) continue;
    const double expected = draws * weights[token] / total;
    chi_squared += std::pow((counts.contains(token) ? counts.at(token) : 0) - expected, 2) / expected;
    ++freedom;
  }
  EXPECT_LT(chi_squared, freedom + 5 * std::sqrt(2.0 * freedom));
}

TEST(SampleDistribution, FollowsTemperatureThenTopKThenTopPThenMinP) {
  Runtime runtime("cpu");
  const Plan plan = prepare(runtime, parse_problem("sample:rows=40000,vocab=9,min_p=1"));
  const std::vector<double> odds{4, 25, 1, 9, 0, 36, 16, 2.25, 0.25};
  std::vector<double> logits(odds.size());
  std::ranges::transform(odds, logits.begin(), [](double each) { return std::log(each); });
  for (const Vary vary : {Vary::seed, Vary::position}) {
    const auto draw = [&](Settings settings) {
      return count_tokens(run_case(plan, repeated(plan, logits, settings, vary)).outputs);
    };
    expect_distribution(draw({}), odds);
    expect_distribution(draw({.temperature = 2}), {2, 5, 1, 3, 0, 6, 4, 1.5, 0.5});
    expect_distribution(draw({.top_k = 4}), {0, 25, 0, 9, 0, 36, 16, 0, 0});
    // 36 + 25 is 65% of the mass, and with 16 it is 82%.
    expect_distribution(draw({.top_p = 0.7}), {0, 25, 0, 0, 0, 36, 16, 0, 0});
    // 6 + 5 is 61% of the best four, but only 48% of all.
    expect_distribution(draw({.temperature = 2, .top_k = 4, .top_p = 0.6}), {0, 5, 0, 0, 0, 6, 0, 0, 0});
    // A weight of 3 is half of the best, though 9 was only a quarter of 36.
    expect_distribution(draw({.temperature = 2, .min_p = 0.45}), {0, 5, 0, 3, 0, 6, 4, 0, 0});
    // Top-p comes first: of the three that min-p leaves, 36 + 25 would be 79%.
    expect_distribution(draw({.top_p = 0.7, .min_p = 0.4}), {0, 25, 0, 0, 0, 36, 16, 0, 0});
  }
}

// A weak hash would favour some ids over their neighbours.
TEST(SampleDistribution, IsEvenOverManyEqualLogits) {
  Runtime runtime("cpu");
  const Plan plan = prepare(runtime, parse_problem("sample:rows=10000,vocab=512,min_p=1"));
  const std::vector<double> ones(512, 1);
  expect_distribution(count_tokens(run_case(plan, repeated(plan, ones, {}, Vary::position)).outputs), ones);
}

// Each chunk races with weights of its own, which must be put on one scale.
TEST(SampleDistribution, HoldsAcrossTheChunksOfASpreadRow) {
  Runtime runtime("emu:sm_80");
  const Plan plan =
      prepare(runtime, parse_problem("sample:rows=400,vocab=2400,min_p=1,spread=1"), {.self_check = false});
  std::vector<double> logits(2400, -kInfinity), weights(logits.size());
  for (const auto& [id, odds] : std::map<int, double>{{0, 1}, {255, 4}, {256, 16}, {2047, 1}, {2399, 49}}) {
    logits[id] = std::log(odds);
    weights[id] = std::sqrt(odds);
  }
  expect_distribution(count_tokens(run_case(plan, repeated(plan, logits, {.temperature = 2})).outputs), weights);
}

class Sample : public OnDevice {
 protected:
  // Spreading a row must change no draw.
  std::map<int64_t, int> draw(const std::vector<double>& logits, Settings settings) {
    const auto counts_with = [&](int spread) {
      const Plan plan = plan_for(fmt::format("sample:rows=24,vocab={},min_p=1,spread={}", logits.size(), spread));
      return count_tokens(checked_outputs(plan, repeated(plan, logits, settings)));
    };
    std::map<int64_t, int> counts = counts_with(1);
    EXPECT_EQ(counts_with(0), counts);
    return counts;
  }
};
INSTANTIATE_TEST_SUITE_P(On, Sample, OnDevice::devices(), OnDevice::name_of_device);

TEST_P(Sample, GreedyTakesTheLowestIdOfATie) {
  std::vector<double> logits(5000, -1);
  logits[4500] = logits[2049] = logits[2055] = logits[3000] = 0;
  EXPECT_THAT(draw(logits, {.temperature = 0, .top_k = 3}), ElementsAre(Key(2049)));
}

TEST_P(Sample, FiltersKeepAllTokensThatTieAtTheirEdge) {
  EXPECT_THAT(draw({0.0, -0.1, 0.1, -0.0}, {.top_k = 2}), ElementsAre(Key(0), Key(2), Key(3)));
  EXPECT_THAT(draw({3, 2.9, 3, 2.9}, {.top_p = 0.1}), ElementsAre(Key(0), Key(2)));
  EXPECT_THAT(draw({3, 2.9, 3, 2.9}, {.min_p = 1}), ElementsAre(Key(0), Key(2)));
}

TEST_P(Sample, NeverDrawsNanOrMinusInfinity) {
  const std::vector<double> logits{kNan, -3e38, -kInfinity, -3e38};
  EXPECT_THAT(draw(logits, {.temperature = kInfinity}), ElementsAre(Key(1), Key(3)));
  EXPECT_THAT(draw(logits, {.top_k = 3, .top_p = 0.99}), ElementsAre(Key(1), Key(3)));
}

TEST_P(Sample, GivesAValidTokenForAnyLogitsAndSettings) {
  EXPECT_THAT(draw({kNan, -kInfinity, kNan, kNan}, {.top_k = 2, .top_p = 0.5}), ElementsAre(Key(0)));
  EXPECT_THAT(draw({1, kInfinity, 1e30, kInfinity}, {}), ElementsAre(Key(1), Key(3)));
  for (const Settings settings :
       {Settings{.temperature = 1e-44}, Settings{.temperature = -1}, Settings{.temperature = kNan},
        Settings{.top_p = 0}, Settings{.top_p = -1}, Settings{.min_p = kInfinity}}) {
    EXPECT_THAT(draw({1, 1.1, 1.2, 1}, settings), ElementsAre(Key(2)));
  }
  EXPECT_EQ(draw({1, 1, 1, 1}, {.top_k = INT32_MAX, .top_p = kNan, .min_p = kNan}).size(), 4);
}

TEST_P(Sample, MatchesTheReferenceWithEveryKey) {
  for (const char* keys : {"vocab=5003,min_p=1,penalties=1,top=20,spread=1", "vocab=4104,penalties=1,top=32",
                           "vocab=3,min_p=1,penalties=1,top=20,spread=1", "vocab=2052,top=3,draw=0,spread=1"}) {
    EXPECT_EQ(check_plan(plan_for(std::string("sample:rows=12,") + keys)).failure, "") << keys;
  }
}

TEST_P(Sample, ListsTheLowestIdsOfATieAndNoImpossibleToken) {
  const Plan plan = plan_for("sample:rows=2,vocab=3000,top=5,draw=0,spread=1");
  TestCase inputs = inputs_of(plan);
  for (int id = 0; id < 3000; ++id) {
    inputs[kLogits].set(id < 254 ? -1 : id % 2 == 0 ? 0.0 : -0.0, 0, id);
    inputs[kLogits].set(id % 2 == 0 ? kNan : -kInfinity, 1, id);
  }
  for (const int row : {0, 1}) {
    inputs[kLogits].set(2, row, 2999);
    inputs[kTopCounts].set(4, row);
  }
  const TestCase outputs = checked_outputs(plan, inputs);
  EXPECT_THAT(outputs[kTopTokens].row(0), ElementsAre(2999, 254, 255, 256, -1));
  EXPECT_THAT(outputs[kTopTokens].row(1), ElementsAre(2999, -1, -1, -1, -1));
}

// Only the tables carry anything from one launch to the next.
TEST_P(Sample, PenalisesItsOwnEarlierDraws) {
  const Plan plan = plan_for("sample:rows=1,vocab=4,penalties=1,spread=1");
  TestCase state = inputs_of(plan);
  const std::array<double, 4> logits{4, 3.25, 6.2, 0}, biases{0, 0, 0, 2}, counts{0, 0, kOnlyInPrompt, 0};
  for (int id = 0; id < 4; ++id) {
    state[kLogits].set(logits[id], 0, id);
    state[kBiases].set(biases[id], 0, id);
    state[kCounts].set(counts[id], 0, id);
  }
  const std::array<double, kPenaltyKinds> penalties{2, -1, 0.5};
  for (int kind = 0; kind < kPenaltyKinds; ++kind) state[kPenalties].set(penalties[kind], 0, kind);
  state[kTemperatures].set(0, 0);
  state[kSlots].set(0, 0);
  std::vector<int64_t> tokens;
  for (int step = 0; step < 7; ++step) {
    state = checked_outputs(plan, state);
    tokens.push_back(state[kTokens].integer(0));
  }
  // The winning logits are 4, 3.25, 3.1, 3.6, 3.1, 2.6 and 2.5.
  EXPECT_THAT(tokens, ElementsAre(0, 1, 2, 2, 2, 2, 0));
  EXPECT_THAT(state[kCounts].row(0), ElementsAre(2, 1, 4, 0));
}

TEST_P(Sample, GivesAValidTokenForAnyPenalties) {
  const Plan plan = plan_for("sample:rows=12,vocab=300,min_p=1,penalties=1,spread=1");
  TestCase inputs = inputs_of(plan);
  for (const double value : {0.0, 1e-44, 3e38, -3e38, kInfinity, kNan}) {
    inputs[kPenalties].fill([&] { return value; });
    checked_outputs(plan, inputs);
  }
}

TEST(SampleOnEveryDevice, DrawsTheSameTokensFromALargeVocabulary) {
  const Problem problem = parse_problem("sample:rows=12,vocab=151936,min_p=1,penalties=1,top=20,spread=1");
  Runtime cpu("cpu");
  const TestCase inputs = op_of(problem).make_case(problem, cpu.info().target, 3);
  const TestCase expected = run_case(prepare(cpu, problem), inputs).outputs;
  EXPECT_EQ(op_of(problem).verify(problem, inputs, expected, Coverage::every_row).failure, "");
  for (const char* device : {"emu:sm_80", "emu:gfx942"}) {
    Runtime runtime(device);
    const TestCase outputs = run_case(prepare(runtime, problem), inputs).outputs;
    for (const int operand : {kTokens, kTopTokens, kCounts}) {
      EXPECT_TRUE(test::same_bits(outputs[operand], expected[operand])) << device;
    }
  }
}

// A kernel that ignored a setting is played by a case without it. These are the sizes of the self-check.
TEST(SampleCheck, FailsWhenASettingIsIgnored) {
  struct Neutral {
    int operand;
    double value;
    int column = 0;
  };
  Runtime runtime("cpu");
  const Problem problem = parse_problem("sample:rows=12,vocab=4224,min_p=1,penalties=1,top=5");
  const Plan plan = prepare(runtime, problem);
  const TestCase inputs = op_of(problem).make_case(problem, runtime.info().target, 0);
  const auto failure_of = [&](const TestCase& spoiled) {
    return op_of(problem).verify(problem, inputs, run_case(plan, spoiled).outputs, Coverage::every_row).failure;
  };
  for (const auto& [operand, value, column] : std::vector<Neutral>{{kTemperatures, 1},
                                                                   {kTopK, 0},
                                                                   {kTopP, 1},
                                                                   {kMinP, 0},
                                                                   {kSeeds, 0},
                                                                   {kPositions, 0},
                                                                   {kSlots, -1},
                                                                   {kTopCounts, 0},
                                                                   {kPenalties, 1, kRepetition},
                                                                   {kPenalties, 0, kPresence},
                                                                   {kPenalties, 0, kFrequency}}) {
    TestCase spoiled = inputs;
    for (int row = 0; row < 12; ++row) spoiled[operand].set(value, row, column);
    EXPECT_THAT(failure_of(spoiled), HasSubstr("tokens")) << plan.signature().operands[operand].name << column;
  }
  TestCase unbiased = inputs;
  unbiased[kBiases].fill([] { return 0; });
  EXPECT_THAT(failure_of(unbiased), HasSubstr("of tokens"));
}

TEST(SampleProblem, RefusesASettingOfADrawThatItDoesNotMake) {
  EXPECT_THAT(test::error_of([] { parse_problem("sample:rows=1,vocab=9,draw=0,penalties=1"); }),
              HasSubstr("penalties is 1, but with draw=0 there is no draw"));
}

}  // namespace
}  // namespace tilewright::sample
