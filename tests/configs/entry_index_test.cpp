#include "configs/entry_index.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <tuple>

#include "support/strings.h"

namespace tilewright {
namespace {

// Coordinates are powers of two, so distances are exact and ties are common.
using Exponents = std::array<int, 4>;
constexpr std::array<double, 4> kWeights{2, 1, 0.5, 0.25};
constexpr std::array<std::string_view, 4> kCards{"sm_80-1cu-2gb", "sm_80-2cu-2gb", "sm_80-3cu-2gb", "sm_80-4cu-2gb"};

LookupKey key_of(const Exponents& exponents) {
  LookupKey key;
  for (size_t axis = 0; axis < kWeights.size(); ++axis)
    key.coordinates.push_back({1 << exponents[axis], kWeights[axis]});
  return key;
}

// Entry i belongs to card i / `per_card`, and its problem line is i.
std::vector<std::string> by_exhaustive_search(const std::vector<Exponents>& entries, int per_card, int card,
                                              const Exponents& wanted) {
  std::vector<std::tuple<Rung, double, int, int>> ranked;
  for (int i = 0; i < std::ssize(entries); ++i) {
    double distance = 0;
    for (size_t axis = 0; axis < kWeights.size(); ++axis) {
      distance += kWeights[axis] * std::abs(entries[i][axis] - wanted[axis]);
    }
    const Rung own_rung = distance == 0 ? Rung::exact : Rung::nearest_shape;
    if (distance <= 4)
      ranked.emplace_back(i / per_card == card ? own_rung : Rung::same_arch, distance, i / per_card, -i);
  }
  std::ranges::sort(ranked);
  std::map<Rung, int> taken;
  std::vector<std::string> best;
  for (const auto& [rung, distance, file, negated] : ranked) {
    if (++taken[rung] <= 3) best.push_back(fmt::format("{} {} {}", name_of(rung), distance, -negated));
  }
  return best;
}

TEST(EntryIndex, FindsWhatAnExhaustiveSearchFinds) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c, cert-msc51-cpp)
  for (const auto& [per_card, range] : {std::pair{1, 2}, {40, 1}, {300, 3}, {300, 12}}) {
    const auto draw = [&, range = range] {
      Exponents exponents;
      for (int& exponent : exponents) exponent = static_cast<int>(random() % range);
      return exponents;
    };
    std::vector<Exponents> entries;
    EntryIndex index;
    // The last card has no entries.
    for (size_t card = 0; card + 1 < kCards.size(); ++card) {
      std::vector<std::string> lines;
      for (int i = 0; i < per_card; ++i) {
        lines.push_back(fmt::format(R"({{"problem": "{}", "kernel": "k", "params": {{}}}})", entries.size()));
        entries.push_back(draw());
      }
      const std::string text = fmt::format(R"({{"format": 1, "entries": [{}]}})", join(lines, ","));
      index.add({.device_key = std::string(kCards[card]), .shipped_text = text},
                [&](const std::string& line) { return key_of(entries[std::stoi(line)]); });
    }
    for (int query = 0; query < 200; ++query) {
      const Exponents wanted = draw();
      const int card = query % static_cast<int>(kCards.size());
      std::vector<std::string> found;
      for (const TunedMatch& match : index.search(kCards[card], key_of(wanted))) {
        found.push_back(fmt::format("{} {} {}", name_of(match.rung), match.distance, match.entry.problem));
      }
      ASSERT_EQ(found, by_exhaustive_search(entries, per_card, card, wanted));
    }
  }
}

}  // namespace
}  // namespace tilewright
