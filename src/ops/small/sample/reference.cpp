#include "ops/small/sample/reference.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "ops/small/sample/operands.h"
#include "ops/small/small_op.h"
#include "templates/small/sample_draw.h"

namespace tilewright::sample {
namespace {

using small::wrong_element;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// What FP32 may get wrong: of top-p's sums, min-p's limit and the scores of a race, relatively, and of a
// log-probability.
constexpr double kSlack = 1e-4;

double cleaned(double logit) {
  return std::isnan(logit) ? -kInfinity : std::min<double>(logit, tw::sample::kLargestFloat);
}

std::vector<double> given_logits(const TestCase& inputs, int64_t row) {
  std::vector<double> logits = inputs[kLogits].row(row);
  std::ranges::transform(logits, logits.begin(), cleaned);
  return logits;
}

std::optional<int64_t> slot_of(const TestCase& inputs, int64_t row) {
  const int64_t slot = inputs[kSlots].present() ? inputs[kSlots].integer(row) : -1;
  return slot >= 0 && slot < inputs[kCounts].extent(0) ? std::optional(slot) : std::nullopt;
}

std::vector<double> masked(std::vector<double> logits, const TestCase& inputs, int64_t row) {
  if (!inputs[kMasks].present()) return logits;
  for (int64_t id = 0; id < std::ssize(logits); ++id) {
    const auto word = static_cast<int64_t>(inputs[kMasks].get(row, id / tw::sample::kMaskBits));
    if ((word >> id % tw::sample::kMaskBits & 1) == 0) logits[id] = -kInfinity;
  }
  return logits;
}

// Each step is rounded to FP32, since ties among the results decide what greedy and top-k take.
std::vector<double> adjusted(std::vector<double> logits, const TestCase& inputs, int64_t row) {
  const std::optional<int64_t> slot = slot_of(inputs, row);
  if (!slot) return logits;
  const auto rounded = [](double value) { return double{static_cast<float>(value)}; };
  const std::vector<double> penalties = inputs[kPenalties].row(row);
  const double repetition = penalties[kRepetition];
  for (int64_t id = 0; id < std::ssize(logits); ++id) {
    const double count = inputs[kCounts].get(*slot, id);
    double logit = rounded(logits[id] + inputs[kBiases].get(*slot, id));
    if (count != 0) logit = cleaned(rounded(logit * (logit > 0 ? rounded(1 / repetition) : repetition)));
    if (count > 0) logit -= rounded(cleaned(rounded(count * penalties[kFrequency])) + penalties[kPresence]);
    logits[id] = cleaned(rounded(logit));
  }
  return logits;
}

// One row's draw in float64, with a full sort.
class Draw {
 public:
  Draw(std::vector<double> logits, const TestCase& inputs, int64_t row)
      : logits_(std::move(logits)),
        temperature_(inputs[kTemperatures].get(row)),
        top_k_(inputs[kTopK].integer(row)),
        top_p_(inputs[kTopP].get(row)),
        min_p_(inputs[kMinP].present() ? inputs[kMinP].get(row) : 0),
        noise_(inputs[kSeeds].integer(row), static_cast<int>(inputs[kPositions].integer(row))),
        best_(std::ranges::max_element(logits_) - logits_.begin()) {}

  // `token` itself, if rounding can explain it.
  int64_t expected_token(int64_t token) const {
    if (!(temperature_ > 0) || top() == -kInfinity) return best_;
    std::vector<double> descending = logits_;
    std::ranges::sort(descending, std::greater());
    const int64_t winner = race(min_kept(descending, 1 - kSlack));
    const bool close = token >= 0 && token < std::ssize(logits_) &&
                       logits_[token] >= min_kept(descending, 1 + kSlack) &&
                       score(token) >= score(winner) * (1 - kSlack);
    return close ? token : race(min_kept(descending, 1));
  }

 private:
  double top() const { return logits_[best_]; }
  double weight(double logit) const { return logit == -kInfinity ? 0 : std::exp((logit - top()) / temperature_); }
  double score(int64_t id) const { return weight(logits_[id]) / -std::log1p(-double{noise_.uniform(id)}); }

  // The smallest logit that top-k, top-p and min-p keep, with the last two loosened by `stretch`. Equal logits stay
  // together.
  double min_kept(std::span<const double> descending, double stretch) const {
    if (top_k_ > 0 && top_k_ < std::ssize(descending)) {
      descending = {descending.begin(), std::ranges::upper_bound(descending, descending[top_k_ - 1], std::greater())};
    }
    double total = 0;
    for (const double logit : descending) total += weight(logit);
    double mass = 0;
    double min = top();
    for (const double logit : descending) {
      if (weight(logit) * stretch < min_p_) break;
      min = logit;
      mass += weight(logit);
      if (top_p_ < 1 && mass >= top_p_ * stretch * total) break;
    }
    return min;
  }

  int64_t race(double min) const {
    int64_t winner = best_;
    double lead = 0;
    for (int64_t id = 0; id < std::ssize(logits_); ++id) {
      if (logits_[id] < min || score(id) <= lead) continue;
      winner = id;
      lead = score(id);
    }
    return winner;
  }

  std::vector<double> logits_;
  double temperature_;
  int64_t top_k_;
  double top_p_, min_p_;
  tw::sample::Noise noise_;
  int64_t best_;
};

std::vector<double> log_softmax(std::vector<double> logits) {
  const double top = std::ranges::max(logits);
  if (top == -kInfinity) return logits;
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - top);
  const double log_total = std::log(total);
  for (double& logit : logits) logit = logit - top - log_total;
  return logits;
}

// FP32 has only -inf for the lowest.
Verdict verify_logprob(std::string_view operand, int64_t row, double actual, std::span<const double> all,
                       int64_t token) {
  const double exact = token >= 0 && token < std::ssize(all) ? all[token] : -kInfinity;
  const double error =
      actual == static_cast<float>(exact) ? 0 : std::abs(actual - exact) / std::max(1.0, std::abs(exact));
  if (error <= kSlack) return {.error = error};
  return {error, fmt::format("row {} of {} is {:.7g}, not {:.7g}", row, operand, actual, exact)};
}

Verdict verify_top(const TestCase& before, const TestCase& after, int64_t row, std::span<const double> logits,
                   std::span<const double> logprobs) {
  const int64_t width = after[kTopTokens].extent(1);
  const int64_t count = std::clamp<int64_t>(before[kTopCounts].integer(row), 0, std::min(width, std::ssize(logits)));
  std::vector<int64_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::partial_sort(ids, ids.begin() + count, {}, [&](int64_t id) { return std::pair(-logits[id], id); });
  Verdict verdict;
  for (int64_t place = 0; place < width; ++place) {
    const int64_t expected = place < count && logits[ids[place]] > -kInfinity ? ids[place] : -1;
    const double actual = after[kTopTokens].get(row, place);
    if (actual != expected) return wrong_element("top_tokens", row, place, actual, expected);
    verdict &= verify_logprob("top_logprobs", row, after[kTopLogprobs].get(row, place), logprobs, expected);
  }
  return verdict;
}

Verdict verify_counts(const TestCase& before, const TestCase& after) {
  HostTensor expected = before[kCounts];
  for (int64_t row = 0; row < before[kLogits].extent(0); ++row) {
    const int64_t token = after[kTokens].integer(row);
    const std::optional<int64_t> slot = slot_of(before, row);
    if (!slot || token < 0 || token >= expected.extent(1)) continue;
    expected.set(std::clamp<double>(expected.get(*slot, token) + 1, 1, INT32_MAX), *slot, token);
  }
  if (expected.storage() == after[kCounts].storage()) return {};
  return {.failure = "counts has not grown by exactly the tokens that were drawn"};
}

Verdict verify_row(const TestCase& before, const TestCase& after, int64_t row) {
  const std::vector<double> logits = given_logits(before, row);
  const int64_t token = after[kTokens].integer(row);
  if (before[kTemperatures].present()) {
    const int64_t expected =
        Draw(adjusted(masked(logits, before, row), before, row), before, row).expected_token(token);
    if (token != expected) return {.failure = fmt::format("row {} of tokens is {}, not {}", row, token, expected)};
  }
  const std::vector<double> logprobs = log_softmax(logits);
  Verdict verdict = verify_logprob("logprobs", row, after[kLogprobs].get(row), logprobs, token);
  if (before[kTopCounts].present()) verdict &= verify_top(before, after, row, logits, logprobs);
  return verdict;
}

}  // namespace

Verdict verify_outputs(const TestCase& before, const TestCase& after, Coverage coverage) {
  constexpr double kCostOfLogit = 500;
  const int64_t rows = before[kLogits].extent(0);
  Verdict verdict;
  for (int64_t row = 0; row < rows && verdict.ok(); ++row) {
    if (is_covered(coverage, row, rows, kCostOfLogit * before[kLogits].extent(1))) {
      verdict &= verify_row(before, after, row);
    }
  }
  if (before[kCounts].present()) verdict &= verify_counts(before, after);
  return verdict;
}

}  // namespace tilewright::sample
