#pragma once

#include "templates/attention/spec.h"
#include "templates/attention/split_kv/splits.h"

namespace tw::attention {

// Cuts a ragged batch into KV splits of about one length, in a single block. Those of split sequences come first,
// since they are the longest, then the whole sequences, and then those not in use. Each thread has a run of sequences.
template <class Given>
class PlanSplits {
  using Spec = IndexSpec<Given>;

 public:
  using Args = AttentionArgs;

  static TW_DEVICE void run(const Args& args) {
    int64 own_keys = 0;
    for_own_sequences(args, [&](int, int keys) { own_keys += keys; });
    const int64 all_keys = max<int64>(sum_over_threads(own_keys).all, 1);
    const auto count_for = [&](int keys) {
      return max(min(splits_for(keys, all_keys, args.split_kv.target_splits), max_splits(args.split_kv, keys)), 1);
    };

    // One sum counts both kinds: the splits of split sequences in its lower half.
    int64 own_splits = 0;
    for_own_sequences(args, [&](int, int keys) {
      const int count = count_for(keys);
      own_splits += count > 1 ? count : int64{1} << 32;
    });
    const Sums splits = sum_over_threads(own_splits);
    int next_split = lower(splits.before);
    int next_whole = lower(splits.all) + upper(splits.before);
    for_own_sequences(args, [&](int sequence, int keys) {
      const int count = count_for(keys);
      const int first = count > 1 ? next_split : next_whole;
      next_split += count > 1 ? count : 0;
      next_whole += count > 1 ? 0 : 1;
      for (int i = 0; i < count; ++i) args.split_kv.plan[first + i] = {sequence, first, count};
    });
    for (int i = lower(splits.all) + upper(splits.all) + thread_index(); i < args.split_kv.splits; i += kBlockThreads) {
      args.split_kv.plan[i] = {};
    }
  }

 private:
  static TW_DEVICE int lower(int64 pair) { return static_cast<int>(pair & 0xffffffff); }
  static TW_DEVICE int upper(int64 pair) { return static_cast<int>(pair >> 32); }

  // Calls `visit(sequence, keys)` for those of this thread's sequences that the launch serves.
  template <class Visit>
  static TW_DEVICE void for_own_sequences(const Args& args, const Visit& visit) {
    const int each = ceil_div(args.batch.sequences, kBlockThreads);
    const int end = min((thread_index() + 1) * each, args.batch.sequences);
    for (int sequence = thread_index() * each; sequence < end; ++sequence) {
      const int tokens = tokens_of(args.batch, sequence).count;
      if (tokens != 0 && tokens <= args.batch.q_len) visit(sequence, visible_keys<Spec>(args, sequence, tokens));
    }
  }

  struct Sums {
    int64 before, all;  // over the earlier threads, and over the block
  };

  static TW_DEVICE Sums sum_over_threads(int64 own) {
    // Two buffers alternate, so that a round needs one barrier.
    auto* buffers = reinterpret_cast<int64*>(shared_memory());
    Sums sums{0, own};
    int buffer = 0;
    for (int distance = 1; distance < kBlockThreads; distance *= 2, buffer ^= kBlockThreads) {
      buffers[buffer + thread_index()] = sums.all;
      block_barrier();
      const int64 other = buffers[buffer + (thread_index() ^ distance)];
      if ((thread_index() & distance) != 0) sums.before += other;
      sums.all += other;
    }
    block_barrier();
    return sums;
  }
};

}  // namespace tw::attention
