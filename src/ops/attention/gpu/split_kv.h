#pragma once

#include <cstdint>

namespace tilewright::attention {

constexpr int64_t kDefaultSplitKeys = 128;

// How one launch of decode cuts its sequences into pieces; see tw::Splits.
struct SplitChoice {
  int64_t pieces = 0;
  int64_t partial = 0;  // the pieces that need room for partial results
  int64_t max = 1;      // for one sequence
  int64_t shares = 0;   // 0 if each sequence has room for `max` pieces, and no plan is made

  int64_t planned() const { return shares == 0 ? 0 : pieces; }
};

// Decides from what the host can see, which leaves out the lengths.
struct SplitPolicy {
  int64_t wanted_blocks;  // what the card runs at once; 0 never splits
  int64_t piece_blocks;   // KV heads times tiles of rows
  int64_t min_keys;
  bool always_plans;

  // For sequences of at most `max_keys` visible keys.
  SplitChoice choose(int64_t sequences, int64_t max_keys) const;
  // Needs as much room as any choice for up to `sequences`.
  SplitChoice largest(int64_t sequences) const;
};

}  // namespace tilewright::attention
