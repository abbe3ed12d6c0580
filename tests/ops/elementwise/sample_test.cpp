#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <vector>

#include "ops/sample/operands.h"
#include "tests/ops/on_device.h"

namespace tilewright::sample {
namespace {

using test::OnDevice;
using testing::ElementsAre;
using testing::Key;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Settings {
  double temperature = 1;
  int top_k = 0;
  double top_p = 1;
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

TEST(SampleDistribution, FollowsTemperatureThenTopKThenTopP) {
  Runtime runtime("cpu");
  const Plan plan = prepare(runtime, parse_problem("sample:rows=40000,vocab=9"));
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
  }
}

// A weak hash would favour some ids over their neighbours.
TEST(SampleDistribution, IsEvenOverManyEqualLogits) {
  Runtime runtime("cpu");
  const Plan plan = prepare(runtime, parse_problem("sample:rows=10000,vocab=512"));
  const std::vector<double> ones(512, 1);
  expect_distribution(count_tokens(run_case(plan, repeated(plan, ones, {}, Vary::position)).outputs), ones);
}

class Sample : public OnDevice {
 protected:
  std::map<int64_t, int> draw(const std::vector<double>& logits, Settings settings) {
    const Plan plan = plan_for(fmt::format("sample:rows=24,vocab={}", logits.size()));
    return count_tokens(checked_outputs(plan, repeated(plan, logits, settings)));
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
}

TEST_P(Sample, NeverDrawsNanOrMinusInfinity) {
  const std::vector<double> logits{kNan, -3e38, -kInfinity, -3e38};
  EXPECT_THAT(draw(logits, {.temperature = kInfinity}), ElementsAre(Key(1), Key(3)));
  EXPECT_THAT(draw(logits, {.top_k = 3, .top_p = 0.99}), ElementsAre(Key(1), Key(3)));
}

TEST_P(Sample, GivesAValidTokenForAnyLogitsAndSettings) {
  EXPECT_THAT(draw({kNan, -kInfinity, kNan, kNan}, {.top_k = 2, .top_p = 0.5}), ElementsAre(Key(0)));
  EXPECT_THAT(draw({1, kInfinity, 1e30, kInfinity}, {}), ElementsAre(Key(1), Key(3)));
  for (const Settings settings : {Settings{.temperature = 1e-44}, Settings{.temperature = -1},
                                  Settings{.temperature = kNan}, Settings{.top_p = 0}, Settings{.top_p = -1}}) {
    EXPECT_THAT(draw({1, 1.1, 1.2, 1}, settings), ElementsAre(Key(2)));
  }
  EXPECT_EQ(draw({1, 1, 1, 1}, {.top_k = INT32_MAX, .top_p = kNan}).size(), 4);
}

TEST(SampleOnEveryDevice, DrawsTheSameTokensFromALargeVocabulary) {
  const Problem problem = parse_problem("sample:rows=7,vocab=151936");
  Runtime cpu("cpu");
  const TestCase inputs = op_of(problem).make_case(problem, cpu.info().target, 3);
  const TestCase expected = run_case(prepare(cpu, problem), inputs).outputs;
  EXPECT_EQ(op_of(problem).judge(problem, inputs, expected, Scrutiny::every_row).failure, "");
  for (const char* device : {"emu:sm_80", "emu:gfx942"}) {
    Runtime runtime(device);
    const TestCase outputs = run_case(prepare(runtime, problem), inputs).outputs;
    EXPECT_TRUE(test::same_bits(outputs[kTokens], expected[kTokens])) << device;
  }
}

// A kernel that ignored a setting is played by a case without it.
TEST(SampleCheck, FailsWhenASettingIsIgnored) {
  Runtime runtime("cpu");
  const Problem problem = parse_problem("sample:rows=7,vocab=4224");
  const Plan plan = prepare(runtime, problem);
  const TestCase inputs = op_of(problem).make_case(problem, runtime.info().target, 0);
  for (const auto& [operand, neutral] :
       std::map<int, double>{{kTemperatures, 1}, {kTopK, 0}, {kTopP, 1}, {kSeeds, 0}, {kPositions, 0}}) {
    TestCase spoiled = inputs;
    for (int row = 0; row < 7; ++row) spoiled[operand].set(neutral, row);
    const Verdict verdict = op_of(problem).judge(problem, inputs, run_case(plan, spoiled).outputs, Scrutiny::every_row);
    EXPECT_THAT(verdict.failure, testing::HasSubstr("of tokens")) << plan.signature().operands[operand].name;
  }
}

}  // namespace
}  // namespace tilewright::sample
