#include "ops/attention/gpu/split_kv.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "templates/attention/args.h"

namespace tilewright::attention {
namespace {

constexpr int64_t kMaxSplits = 512;
// Keys are not split to fill the card more often than this.
constexpr int64_t kMaxRounds = 2;
// A launch that plans costs about what balancing splits of this many times the minimum keys could save.
constexpr int64_t kWorthPlanning = 4;

int64_t max_target_splits(const SplitPolicy& policy) {
  return kMaxRounds * policy.wanted_blocks / policy.blocks_per_split;
}

// The fewest splits that fill the card, if the sequences are of one length.
int64_t even_splits(const SplitPolicy& policy, int64_t sequences) {
  constexpr double kWorthAnotherRound = 1.15;
  const int64_t blocks = sequences * policy.blocks_per_split;
  const auto time = [&](int64_t splits) {
    return static_cast<double>(ceil_div(blocks * splits, policy.wanted_blocks)) / static_cast<double>(splits);
  };
  int64_t best = 1;
  for (int64_t rounds = 1; rounds <= kMaxRounds; ++rounds) {
    const int64_t splits = std::clamp<int64_t>(rounds * policy.wanted_blocks / blocks, 1, kMaxSplits);
    if (time(splits) * kWorthAnotherRound < time(best)) best = splits;
  }
  return best;
}

// A short sequence may round to none of the target, and still takes a split.
SplitChoice planned(int64_t sequences, int64_t target_splits, int64_t max) {
  const int64_t partial = std::min<int64_t>(tw::attention::max_partial_splits(target_splits), sequences * max);
  return {std::min(partial + sequences, sequences * max), partial, max, target_splits};
}

}  // namespace

SplitChoice SplitPolicy::choose(int64_t sequences, int64_t max_keys) const {
  const int64_t max = std::min(max_keys / min_keys, kMaxSplits);
  if (max < 2 || max_target_splits(*this) < 2) return {.splits = sequences};
  const int64_t even = even_splits(*this, sequences);
  const int64_t splits = std::min(even, max);
  if (!always_plans && (sequences == 1 || max_keys <= splits * kWorthPlanning * min_keys)) {
    return {.splits = sequences * splits, .partial = splits > 1 ? sequences * splits : 0, .max_per_sequence = splits};
  }
  return planned(sequences, std::min(sequences * even, max_target_splits(*this)), max);
}

SplitChoice SplitPolicy::largest(int64_t sequences) const {
  if (max_target_splits(*this) < 2) return {};
  return planned(sequences, max_target_splits(*this), kMaxSplits);
}

}  // namespace tilewright::attention
