#pragma once

#include "templates/common/arrival_counters.h"
#include "templates/common/bad_index.h"
#include "templates/common/divisor.h"
#include "templates/small/args.h"

// What the indexer's templates, its CPU kernel and the host agree on. src/ops/indexer/operands.h gives the meanings.
// A row is a token. A call takes its rows in rounds, so that the scores of one round fit the workspace.
namespace tw::indexer {

struct Sequence {
  int first_row, rows, keys;

  // The keys up to the row's own.
  constexpr int visible(int row) const { return max(keys - (first_row + rows - 1 - row), 0); }
};

struct KeyRange {
  int first, end;

  constexpr bool holds(int key) const { return first <= key && key < end; }
};

struct Round {
  int first_row, rows;
  int pitch;  // of the scores; whole runs
  float* scores;

  constexpr float* scores_of(int row) const { return scores + int64{row - first_row} * pitch; }
};

// An even partition of a row's keys, into at most `count` splits.
struct KeySplits {
  int count;
  int min_keys;  // whole granules

  constexpr int length(int keys, int granule) const { return max(round_up(ceil_div(keys, count), granule), min_keys); }
};

// The top-k of each split of a row, end to end, for the last of its blocks to choose from.
struct Finalists {
  float* scores;
  int* positions;
  int pitch;
  ArrivalCounters counters;  // one for each row of the round
};

struct Args {
  View q, weights, k, k_scales, indices, block_table, logits;
  const int* q_starts;  // like the block table, null with index=none
  const int* kv_lens;
  const int* key_starts;
  const int* key_ends;
  Divisor page;
  int tokens, sequences, pages, heads, top;
  int max_keys;  // that the block table has room for
  int columns;
  bool compact;
  Round round;
  int row_tiles;
  KeySplits score_splits, top_k_splits;
  Finalists finalists;
  BadIndexCounts* bad_indices;

  // The lengths come from the caller's device memory, so each is forced into its range.
  constexpr int first_row_of(int index) const { return min(max(q_starts[index], 0), tokens); }
  constexpr Sequence sequence(int index) const {
    const int first = first_row_of(index);
    return {first, max(first_row_of(index + 1) - first, 0), min(max(kv_lens[index], 0), max_keys)};
  }

  // These serve top=0.
  constexpr int q_start(int index) const { return q_starts != nullptr ? q_starts[index] : index * tokens; }
  constexpr KeyRange given_range(int row) const { return {key_starts != nullptr ? key_starts[row] : 0, key_ends[row]}; }
  constexpr KeyRange range(int row) const {
    const KeyRange given = given_range(row);
    const int first = min(max(given.first, 0), max_keys), first_column = compact ? first : 0;
    return {first, first_column + min(min(max(given.end, first), max_keys) - first_column, columns)};
  }
  constexpr float* logit(int row, KeyRange range, int key) const {
    return logits.at<float>(row) + (compact ? key - range.first : key);
  }
};

// Of the sequence that starts so many rows into a round. The host knows no lengths, so each has room for one partial
// tile.
constexpr int first_row_tile(int sequence, int first_row, int tile_tokens) {
  return first_row / tile_tokens + (tile_tokens > 1 ? sequence : 0);
}

// The portable kernel holds q in FP32, and then the weights.
constexpr int portable_shared_bytes(int pass_heads, int head_dim) {
  return pass_heads * (round_up(head_dim, kRunLength) + 1) * kSizeOf<fp32>;
}

}  // namespace tw::indexer
