#include "ops/small/sample/inputs.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <vector>

#include "ops/small/sample/operands.h"

namespace tilewright::sample {
namespace {

struct Settings {
  double temperature;
  int top_k;
  double top_p;
  double min_p = 0;
  std::optional<std::array<double, kPenaltyKinds>> penalties = std::nullopt;
};

// The filters are tight, the temperatures high and the penalties large, so that ignoring one changes most draws.
constexpr std::array<Settings, kKindsOfRow> kSettings{{{1.5, 40, 0.4},
                                                       {0, 0, 1},
                                                       {1, 0, 1},
                                                       {3, 5, 1},
                                                       {2, 0, 0.1},
                                                       {0.5, -1, 2},
                                                       {8, 1100, 1},
                                                       {4, 0, 1, 0.6},
                                                       {0, 0, 1, 0, {{3, 0, 0}}},
                                                       {0.3, 0, 1, 0, {{1, 12, 0}}},
                                                       {0.5, 9, 1, 0, {{1, 0, 4}}},
                                                       {3, 0, 0.7, 0.05, {{0.6, -0.7, -0.2}}}}};

constexpr double kLargestCentre = 120;

void fill_logits(HostTensor& logits, int64_t row, Random& random, bool tied) {
  const int64_t vocab = logits.extent(1);
  // Exponentials overflow unless the largest logit is subtracted first.
  const double centre = row % 3 == 0 ? 0 : random.uniform(-kLargestCentre, kLargestCentre);
  for (int64_t id = 0; id < vocab; ++id) logits.set(centre + 2 * random.normal(), row, id);
  for (int64_t i = 0; i < vocab / 16; ++i) {
    using Limits = std::numeric_limits<double>;
    logits.set(i % 2 == 0 ? -Limits::infinity() : Limits::quiet_NaN(), row, random.below(vocab));
  }
  for (int i = 0; tied && i < 3; ++i) logits.set(centre + 8, row, random.below(vocab));
}

// Half of the tokens have been seen. One would win if it had no penalty, and another if it had no bias.
void fill_tables(TestCase& inputs, int64_t row, int64_t slot, Random& random) {
  const int64_t vocab = inputs[kLogits].extent(1);
  const auto set = [&](int64_t id, double bias, int64_t count) {
    inputs[kBiases].set(bias, slot, id);
    inputs[kCounts].set(static_cast<double>(count), slot, id);
  };
  double top = -kLargestCentre;
  for (int64_t id = 0; id < vocab; ++id) {
    const double bias = random.below(4) == 0 ? 0.5 * random.normal() : 0;
    set(id, bias, random.below(2) == 0 ? 0 : random.below(6) + kOnlyInPrompt);
    top = std::max(top, inputs[kLogits].get(row, id));
  }
  const int64_t repeated = random.below(vocab), banned = random.below(vocab);
  inputs[kLogits].set(top + 5, row, repeated);
  set(repeated, 0, 3);
  inputs[kLogits].set(top + 3, row, banned);
  set(banned, -100, 0);
}

void fill_adjustments(TestCase& inputs, Random& random) {
  const int64_t rows = inputs[kLogits].extent(0);
  const std::vector<int64_t> slots = random.permutation(rows);
  for (int64_t row = 0; row < rows; ++row) {
    const auto& penalties = kSettings[row % kKindsOfRow].penalties;
    inputs[kSlots].set(static_cast<double>(penalties ? slots[row] : tw::kPaddingIndex), row);
    if (!penalties) continue;
    for (int kind = 0; kind < kPenaltyKinds; ++kind) inputs[kPenalties].set((*penalties)[kind], row, kind);
    fill_tables(inputs, row, slots[row], random);
  }
}

// Rows allow all, a half or an eighth of the tokens. Five is prime to the kinds of row, so each kind meets each.
void fill_masks(HostTensor& masks, Random& random) {
  constexpr std::array kHalvings{1, 3, 0, 1, 3};
  constexpr int64_t kWordValues = int64_t{1} << 32;
  for (int64_t row = 0; row < masks.extent(0); ++row) {
    for (int64_t word = 0; word < masks.extent(1); ++word) {
      int32_t bits = -1;
      for (int i = 0; i < kHalvings[row % kHalvings.size()]; ++i)
        bits &= static_cast<int32_t>(random.below(kWordValues));
      masks.set(bits, row, word);
    }
  }
}

void fill_draw(TestCase& inputs, int64_t row, const Settings& settings, Random& random) {
  inputs[kTemperatures].set(settings.temperature, row);
  inputs[kTopK].set(settings.top_k, row);
  inputs[kTopP].set(settings.top_p, row);
  inputs[kSeeds].set(random.uniform(-0x1p62, 0x1p62), row);
  inputs[kPositions].set(random.below(100000), row);
  if (inputs[kMinP].present()) inputs[kMinP].set(settings.min_p, row);
}

}  // namespace

TestCase make_inputs(const Signature& signature, uint64_t seed) {
  const int64_t rows = signature.bounds[kRows];
  TestCase inputs(signature, {rows, rows});
  const int64_t vocab = inputs[kLogits].extent(1);
  Random random(seed);
  for (int64_t row = 0; row < rows; ++row) {
    const Settings& settings = kSettings[row % kKindsOfRow];
    fill_logits(inputs[kLogits], row, random, settings.temperature == 0);
    if (inputs[kTemperatures].present()) {
      fill_draw(inputs, row, settings, random);
    } else {
      inputs[kTokens].set(row % 5 == 3 ? vocab - 1 : row % 5 == 4 ? 0 : random.below(vocab), row);
    }
    if (inputs[kTopCounts].present()) {
      // The second row's list ends inside its tie.
      const std::array<int64_t, 5> counts{inputs[kTopTokens].extent(1), 2, 0, INT32_MAX, -1};
      inputs[kTopCounts].set(counts[row % counts.size()], row);
    }
  }
  if (inputs[kSlots].present()) fill_adjustments(inputs, random);
  if (inputs[kMasks].present()) fill_masks(inputs[kMasks], random);
  return inputs;
}

}  // namespace tilewright::sample
