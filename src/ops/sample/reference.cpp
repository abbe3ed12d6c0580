#include "ops/sample/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <vector>

#include "ops/sample/operands.h"
#include "templates/elementwise/sample_draw.h"

namespace tilewright::sample {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// What FP32 may get wrong: of top-p's sums and the scores of a race, relatively, and of a log-probability.
constexpr double kSlack = 1e-4;

struct Settings {
  double temperature;
  int top_k;
  double top_p;
};

// One row in float64, with a full sort.
class Row {
 public:
  Row(const TestCase& inputs, int64_t row)
      : logits_(inputs[kLogits].extent(1)),
        settings_{inputs[kTemperatures].get(row), static_cast<int>(inputs[kTopK].integer(row)), inputs[kTopP].get(row)},
        noise_(inputs[kSeeds].integer(row), static_cast<int>(inputs[kPositions].integer(row))) {
    for (size_t id = 0; id < logits_.size(); ++id) {
      const double logit = inputs[kLogits].get(row, id);
      logits_[id] = std::isnan(logit) ? -kInfinity : std::min<double>(logit, tw::kLargestFloat);
    }
    best_ = std::ranges::max_element(logits_) - logits_.begin();
  }

  // `token` itself, if rounding can explain it.
  int64_t expected_token(int64_t token) const {
    if (!(settings_.temperature > 0) || top() == -kInfinity) return best_;
    std::vector<double> descending = logits_;
    std::ranges::sort(descending, std::greater());
    const int64_t winner = race(least_kept(descending, 1 - kSlack));
    const bool close = token >= 0 && token < std::ssize(logits_) &&
                       logits_[token] >= least_kept(descending, 1 + kSlack) &&
                       score(token) >= score(winner) * (1 - kSlack);
    return close ? token : race(least_kept(descending, 1));
  }

  double logprob(int64_t token) const {
    if (top() == -kInfinity) return -kInfinity;
    double total = 0;
    for (const double logit : logits_) total += std::exp(logit - top());
    return logits_[token] - top() - std::log(total);
  }

 private:
  double top() const { return logits_[best_]; }
  double weight(double logit) const {
    return logit == -kInfinity ? 0 : std::exp((logit - top()) / settings_.temperature);
  }
  double score(int64_t id) const { return weight(logits_[id]) / -std::log1p(-double{noise_.uniform(id)}); }

  // The smallest logit that top-k and then top-p keep, with p multiplied by `stretch`. Equal logits stay together.
  double least_kept(std::span<const double> descending, double stretch) const {
    if (settings_.top_k > 0 && settings_.top_k < std::ssize(descending)) {
      const auto end = std::ranges::upper_bound(descending, descending[settings_.top_k - 1], std::greater());
      descending = {descending.begin(), end};
    }
    if (!(settings_.top_p < 1)) return descending.back();
    double total = 0;
    for (const double logit : descending) total += weight(logit);
    double mass = 0;
    for (const double logit : descending) {
      mass += weight(logit);
      if (mass >= settings_.top_p * stretch * total) return logit;
    }
    return descending.back();
  }

  int64_t race(double least) const {
    int64_t winner = best_;
    double lead = 0;
    for (int64_t id = 0; id < std::ssize(logits_); ++id) {
      if (logits_[id] < least || score(id) <= lead) continue;
      winner = id;
      lead = score(id);
    }
    return winner;
  }

  std::vector<double> logits_;
  Settings settings_;
  tw::Noise noise_;
  int64_t best_ = 0;
};

void fill_logits(HostTensor& logits, int64_t row, Random& random, bool tied) {
  const int64_t vocab = logits.extent(1);
  // Exponentials overflow unless the largest logit is subtracted first.
  const double centre = row % 3 == 0 ? 0 : random.uniform(-120, 120);
  for (int64_t id = 0; id < vocab; ++id) logits.set(centre + 2 * random.normal(), row, id);
  for (int64_t i = 0; i < vocab / 16; ++i) {
    logits.set(i % 2 == 0 ? -kInfinity : std::numeric_limits<double>::quiet_NaN(), row, random.below(vocab));
  }
  for (int i = 0; tied && i < 3; ++i) logits.set(centre + 8, row, random.below(vocab));
}

}  // namespace

TestCase make_inputs(const Signature& signature, uint64_t seed) {
  // The filters are tight and the temperatures high, so that ignoring one changes most draws.
  constexpr std::array<Settings, 7> kSettings{
      {{1.5, 40, 0.4}, {0, 0, 1}, {1, 0, 1}, {3, 5, 1}, {2, 0, 0.1}, {0.5, -1, 2}, {8, 1100, 1}}};
  TestCase inputs(signature, signature.bounds);
  Random random(seed);
  for (int64_t row = 0; row < signature.bounds[kRows]; ++row) {
    const Settings& settings = kSettings[row % kSettings.size()];
    fill_logits(inputs[kLogits], row, random, settings.temperature == 0);
    inputs[kTemperatures].set(settings.temperature, row);
    inputs[kTopK].set(settings.top_k, row);
    inputs[kTopP].set(settings.top_p, row);
    inputs[kSeeds].set(random.uniform(-0x1p62, 0x1p62), row);
    inputs[kPositions].set(random.below(100000), row);
  }
  return inputs;
}

Verdict judge_outputs(const TestCase& before, const TestCase& after, Scrutiny scrutiny) {
  constexpr double kCostOfLogit = 500;
  const int64_t rows = before[kLogits].extent(0);
  Verdict verdict;
  for (int64_t row = 0; row < rows && verdict.ok(); ++row) {
    if (!is_scrutinised(scrutiny, row, rows, kCostOfLogit * before[kLogits].extent(1))) continue;
    const Row reference(before, row);
    const int64_t token = after[kTokens].integer(row);
    const int64_t expected = reference.expected_token(token);
    if (token != expected) return {.failure = fmt::format("row {} of tokens is {}, not {}", row, token, expected)};

    const double actual = after[kLogprobs].get(row);
    const double logprob = reference.logprob(token);
    const double error = actual == logprob ? 0 : std::abs(actual - logprob) / std::max(1.0, std::abs(logprob));
    verdict &= {.error = error};
    if (!(error <= kSlack))
      verdict.failure = fmt::format("row {} of logprobs is {:.7g}, not {:.7g}", row, actual, logprob);
  }
  return verdict;
}

}  // namespace tilewright::sample
