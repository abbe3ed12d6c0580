#pragma once

#include "templates/attention/sequence.h"

// What the stages of split decode agree on: PlanSplits, an attention kernel and MergeSplits.
namespace tw {

// The keys that any query of a sequence sees.
template <class Spec>
TW_DEVICE int visible_keys(const AttentionArgs& args, int sequence, int tokens) {
  const int length = KeyList<typename Spec::Index, Spec::kSlots>(args, sequence).length();
  return length - args.mask.first_seen(tokens, length);
}

TW_DEVICE int max_pieces(const Splits& splits, int keys) {
  return max(min(keys / splits.min_keys, splits.max_splits), 1);
}

template <class Spec>
TW_DEVICE Piece find_piece(const AttentionArgs& args, int number) {
  const Splits& splits = args.splits;
  if (splits.plan != nullptr) return splits.plan[number];
  if (splits.max_splits == 1) return {number, number, 1};
  const int sequence = number / splits.max_splits;
  const int first = sequence * splits.max_splits;
  const int count = max_pieces(splits, visible_keys<Spec>(args, sequence, tokens_of(args.batch, sequence).count));
  return {sequence, first, number - first < count ? count : 0};
}

}  // namespace tw
