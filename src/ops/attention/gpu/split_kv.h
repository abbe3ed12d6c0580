#pragma once

#include <cstdint>

namespace tilewright::attention {

// How one launch of decode cuts its sequences into KV splits; see tw::attention::SplitKvArgs.
struct SplitChoice {
  int64_t splits = 0;
  int64_t partial = 0;  // the splits that need room for partial results
  int64_t max_per_sequence = 1;
  int64_t target_splits = 0;  // 0 if each sequence has room for `max_per_sequence`, and no plan is made

  int64_t planned() const { return target_splits == 0 ? 0 : splits; }
};

// Decides from what the host can see, which leaves out the lengths.
struct SplitPolicy {
  int64_t wanted_blocks;         // what the card runs at once; 0 never splits
  int64_t blocks_per_split = 1;  // KV heads times tiles of rows
  int64_t min_keys;
  bool always_plans;

  // For sequences of at most `max_keys` visible keys.
  SplitChoice choose(int64_t sequences, int64_t max_keys) const;
  // Needs as much room as any choice for up to `sequences`.
  SplitChoice largest(int64_t sequences) const;
};

}  // namespace tilewright::attention
