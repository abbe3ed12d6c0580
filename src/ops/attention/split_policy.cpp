#include "ops/attention/split_policy.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "templates/attention/args.h"

namespace tilewright::attention {
namespace {

constexpr int64_t kMostSplits = 512;
// Keys are not split to fill the card more often than this.
constexpr int64_t kMostWaves = 2;
// A launch that plans costs about what balancing pieces of this many times the least keys could save.
constexpr int64_t kWorthPlanning = 4;

int64_t most_shares(const SplitPolicy& policy) { return kMostWaves * policy.wanted_blocks / policy.piece_blocks; }

// The fewest splits that fill the card, if the sequences are of one length.
int64_t even_splits(const SplitPolicy& policy, int64_t sequences) {
  constexpr double kWorthAnotherWave = 1.15;
  const int64_t blocks = sequences * policy.piece_blocks;
  const auto time = [&](int64_t splits) {
    return static_cast<double>(ceil_div(blocks * splits, policy.wanted_blocks)) / static_cast<double>(splits);
  };
  int64_t best = 1;
  for (int64_t waves = 1; waves <= kMostWaves; ++waves) {
    const int64_t splits = std::clamp<int64_t>(waves * policy.wanted_blocks / blocks, 1, kMostSplits);
    if (time(splits) * kWorthAnotherWave < time(best)) best = splits;
  }
  return best;
}

// A sequence that is not split may have had no share, and adds a piece.
SplitChoice planned(int64_t sequences, int64_t shares, int64_t most) {
  const int64_t partial = std::min<int64_t>(tw::most_split_pieces(shares), sequences * most);
  return {
      .pieces = std::min(partial + sequences, sequences * most), .partial = partial, .most = most, .shares = shares};
}

}  // namespace

SplitChoice SplitPolicy::choose(int64_t sequences, int64_t most_keys) const {
  const int64_t most = std::min(most_keys / least_keys, kMostSplits);
  if (most < 2 || most_shares(*this) < 2) return {.pieces = sequences};
  const int64_t even = even_splits(*this, sequences);
  const int64_t splits = std::min(even, most);
  if (!always_plans && (sequences == 1 || most_keys <= splits * kWorthPlanning * least_keys)) {
    return {.pieces = sequences * splits, .partial = splits > 1 ? sequences * splits : 0, .most = splits};
  }
  return planned(sequences, std::min(sequences * even, most_shares(*this)), most);
}

SplitChoice SplitPolicy::largest(int64_t sequences) const {
  if (most_shares(*this) < 2) return {};
  return planned(sequences, most_shares(*this), kMostSplits);
}

}  // namespace tilewright::attention
