#pragma once

#include "templates/attention/args.h"
#include "templates/attention/sequence.h"

// What the kernels of split-KV decode agree on: PlanSplits, an attention kernel and MergeSplits.
namespace tw::attention {

// The keys that any query of a sequence sees.
template <class Spec>
TW_DEVICE int visible_keys(const AttentionArgs& args, int sequence, int tokens) {
  const int length = KeyList<Spec>(args, sequence).length();
  return length - args.mask.first_seen(tokens, length);
}

TW_DEVICE int max_splits(const SplitKvArgs& split_kv, int keys) {
  return max(min(keys / split_kv.min_keys, split_kv.max_per_sequence), 1);
}

template <class Spec>
TW_DEVICE KvSplit find_split(const AttentionArgs& args, int number) {
  const SplitKvArgs& split_kv = args.split_kv;
  if (split_kv.plan != nullptr) return split_kv.plan[number];
  if (split_kv.max_per_sequence == 1) return {number, number, 1};
  const int sequence = number / split_kv.max_per_sequence;
  const int first = sequence * split_kv.max_per_sequence;
  const int count = max_splits(split_kv, visible_keys<Spec>(args, sequence, tokens_of(args.batch, sequence).count));
  return {sequence, first, number - first < count ? count : 0};
}

}  // namespace tw::attention
