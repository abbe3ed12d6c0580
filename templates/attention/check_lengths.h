#pragma once

#include "templates/attention/sequence.h"
#include "templates/common/report.h"

// Reports what sequence.h forces into range. src/ops/attention/validate_indices.cpp is the host's twin.
namespace tw {

template <class Spec>
TW_DEVICE void check_lengths(const AttentionArgs& args, int sequence) {
  const Batch& batch = args.batch;
  const auto is_run = [&](const int* starts, int limit) {
    return starts[sequence] >= 0 && starts[sequence] <= starts[sequence + 1] && starts[sequence + 1] <= limit;
  };
  if (batch.q_starts != nullptr && !is_run(batch.q_starts, batch.tokens)) report(args.bad_indices, BadIndex::q_starts);
  const int tokens = tokens_of(batch, sequence).count;
  if (tokens == 0) return;
  const int keys = KeyList<typename Spec::Index, Spec::kSlots>(args, sequence).length();
  const bool in_range = Spec::kSlots ? is_run(batch.kv_starts, batch.index_entries) : keys == batch.kv_lens[sequence];
  if (!in_range || args.mask.lacks_keys(tokens, keys, args.alibi != nullptr)) {
    report(args.bad_indices, BadIndex::kv_length);
  }
}

// For a grid that has a block for each sequence, at least. Only its first few blocks read anything.
template <class Spec>
TW_DEVICE void check_lengths(const AttentionArgs& args) {
  const int64 sequence = int64{block_index()} * kBlockThreads + thread_index();
  if (sequence < args.batch.sequences) check_lengths<Spec>(args, static_cast<int>(sequence));
}

}  // namespace tw
