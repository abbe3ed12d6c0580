#include "ops/attention/gpu/split_kv.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "templates/attention/args.h"

namespace tilewright::attention {
namespace {

constexpr int64_t kMaxSplits = 512;
// Keys are not split to fill the card more often than this.
constexpr int64_t kMaxWaves = 2;
// A launch that plans costs about what balancing pieces of this many times the least keys could save.
constexpr int64_t kWorthPlanning = 4;

int64_t max_shares(const SplitPolicy& policy) { return kMaxWaves * policy.wanted_blocks / policy.piece_blocks; }

// The fewest splits that fill the card, if the sequences are of one length.
int64_t even_splits(const SplitPolicy& policy, int64_t sequences) {
  constexpr double kWorthAnotherWave = 1.15;
  const int64_t blocks = sequences * policy.piece_blocks;
  const auto time = [&](int64_t splits) {
    return static_cast<double>(ceil_div(blocks * splits, policy.wanted_blocks)) / static_cast<double>(splits);
  };
  int64_t best = 1;
  for (int64_t waves = 1; waves <= kMaxWaves; ++waves) {
    const int64_t splits = std::clamp<int64_t>(waves * policy.wanted_blocks / blocks, 1, kMaxSplits);
    if (time(splits) * kWorthAnotherWave < time(best)) best = splits;
  }
  return best;
}

// A sequence that is not split may have had no share, and adds a piece.
SplitChoice planned(int64_t sequences, int64_t shares, int64_t max) {
  const int64_t partial = std::min<int64_t>(tw::max_split_pieces(shares), sequences * max);
  return {.pieces = std::min(partial + sequences, sequences * max), .partial = partial, .max = max, .shares = shares};
}

}  // namespace

SplitChoice SplitPolicy::choose(int64_t sequences, int64_t max_keys) const {
  const int64_t max = std::min(max_keys / min_keys, kMaxSplits);
  if (max < 2 || max_shares(*this) < 2) return {.pieces = sequences};
  const int64_t even = even_splits(*this, sequences);
  const int64_t splits = std::min(even, max);
  if (!always_plans && (sequences == 1 || max_keys <= splits * kWorthPlanning * min_keys)) {
    return {.pieces = sequences * splits, .partial = splits > 1 ? sequences * splits : 0, .max = splits};
  }
  return planned(sequences, std::min(sequences * even, max_shares(*this)), max);
}

SplitChoice SplitPolicy::largest(int64_t sequences) const {
  if (max_shares(*this) < 2) return {};
  return planned(sequences, max_shares(*this), kMaxSplits);
}

}  // namespace tilewright::attention
