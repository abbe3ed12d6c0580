#pragma once

#include "templates/common/numeric.h"
#include "templates/common/report.h"
#include "templates/common/search.h"
#include "templates/indexer/args.h"

// What the scoring kernels of both tiers share.
namespace tw::indexer {

template <class Given>
struct ScoreSpec {
  using In = typename Given::In;
  using Index = typename Given::Index;
  static constexpr int kHeadDim = Given::kHeadDim;
  static constexpr int kAlign = Given::kAlign;          // bytes, of the rows of q and k
  static constexpr int kPassHeads = Given::kPassHeads;  // further heads take another pass over the keys
  static constexpr bool kOnePass = Given::kOnePass;
  static constexpr bool kLogits = Given::kLogits;  // whether the scores go to the caller, with no top-k after
  static constexpr int kTileTokens = Given::kTileTokens;
  static constexpr int kTileKeys = Given::kTileKeys;
  static constexpr bool kScaled = kIsFp8<In>;
};

// Unlike a maximum, this keeps a NaN.
TW_DEVICE float twice_relu(float dot) { return dot + absolute(dot); }

struct Key {
  const char* row;
  const float* scale;
};

// A block's tile of one sequence's rows, and its split of their keys. Adjacent blocks have the same split of adjacent
// tiles, and so share keys in L2.
template <class Spec>
class ScoreWork {
  using Index = typename Spec::Index;

 public:
  TW_DEVICE explicit ScoreWork(const Args& args) : args_(args) {
    if constexpr (Spec::kLogits) check_q_starts();
    const auto first_tile_of = [&](int sequence) {
      return first_row_tile(sequence, start_in_round(sequence) - args.round.first_row, Spec::kTileTokens);
    };
    const int tile = block_index() % args.row_tiles;
    const int sequence = find_segment(args.sequences, tile, first_tile_of);
    const int own_tile = tile - first_tile_of(sequence);
    if (own_tile < 0) return;
    first_row = start_in_round(sequence) + own_tile * Spec::kTileTokens;
    rows = min(start_in_round(sequence + 1) - first_row, int{Spec::kTileTokens});
    if (rows <= 0) return;
    const KeyRange span =
        Spec::kLogits ? span_of_ranges() : KeyRange{0, args.sequence(sequence).visible(first_row + rows - 1)};
    const int keys = span.end - span.first;
    // Such rows take all their keys.
    if (keys <= args.top) return;
    const int length = args.score_splits.length(keys, Spec::kTileKeys);
    first_key = span.first + static_cast<int>(min<int64>(int64{block_index() / args.row_tiles} * length, keys));
    end_key = first_key + min(length, span.end - first_key);
    sequence_ = sequence;
  }

  TW_DEVICE bool empty() const { return first_key == end_key; }

  // Reading a key's entry is apart from using it, so that a kernel can read ahead.
  TW_DEVICE Index page_of(int key) const { return entry(args_.page.quotient(min(key, end_key - 1))); }

  // Past the split's end, and on a page outside the cache, both pointers are null.
  TW_DEVICE Key find(Index page, int key) const {
    if (key >= end_key || !is_page(page)) return {};
    const uint32 id = static_cast<uint32>(page), slot = args_.page.remainder(key);
    return {reinterpret_cast<const char*>(args_.k.at<typename Spec::In>(id, slot)),
            Spec::kScaled ? args_.k_scales.at<float>(id, slot) : nullptr};
  }

  TW_DEVICE void check_pages() const {
    const int last = args_.page.quotient(end_key - 1);
    for (int i = args_.page.quotient(first_key) + thread_index(); i <= last; i += kBlockThreads) {
      if (!is_page(entry(i))) report(args_.bad_indices, BadIndex::kv_entry);
    }
  }

  // Null past the last head.
  TW_DEVICE const char* query(int row, int head) const {
    if (head >= args_.heads) return nullptr;
    return reinterpret_cast<const char*>(args_.q.at<typename Spec::In>(first_row + row, head));
  }
  // Of twice_relu.
  TW_DEVICE float weight(int row, int head) const {
    return head < args_.heads ? 0.5F * args_.weights.at<float>(first_row + row)[head] : 0.0F;
  }

  // The same thread must have the score in every pass.
  TW_DEVICE void add_score(int row, int key, int first_head, float score) const {
    const auto add_to = [&](float& total) { total = Spec::kOnePass || first_head == 0 ? score : total + score; };
    if constexpr (Spec::kLogits) {
      const KeyRange range = args_.range(first_row + row);
      if (range.holds(key)) add_to(*args_.logit(first_row + row, range, key));
    } else {
      add_to(args_.round.scores_of(first_row + row)[key]);
    }
  }

  int first_row = 0, rows = 0, first_key = 0, end_key = 0;

 private:
  // From the first key of any row of the tile to the last. It reports a range that Args has had to cut.
  TW_DEVICE KeyRange span_of_ranges() const {
    const bool reports = thread_index() == 0 && block_index() < args_.row_tiles;
    KeyRange span{args_.max_keys, 0};
    for (int row = first_row; row < first_row + rows; ++row) {
      const KeyRange given = args_.given_range(row), range = args_.range(row);
      if (reports && (given.first != range.first || given.end > range.end))
        report(args_.bad_indices, BadIndex::kv_length);
      if (range.first < range.end) span = {min(span.first, range.first), max(span.end, range.end)};
    }
    return span;
  }

  TW_DEVICE void check_q_starts() const {
    if (block_index() != 0) return;
    for (int index = thread_index(); index < args_.sequences; index += kBlockThreads) {
      const int first = args_.q_start(index), end = args_.q_start(index + 1);
      if (first < 0 || end < first || end > args_.tokens) report(args_.bad_indices, BadIndex::q_starts);
    }
  }

  TW_DEVICE Index entry(int i) const {
    if (Spec::kLogits && args_.block_table.data == nullptr) return i;
    return args_.block_table.at<Index>(sequence_)[i];
  }
  TW_DEVICE int start_in_round(int sequence) const {
    const int start = Spec::kLogits ? args_.q_start(sequence) : args_.q_starts[sequence];
    return min(max(start, args_.round.first_row), args_.round.first_row + args_.round.rows);
  }
  TW_DEVICE bool is_page(Index page) const { return page >= 0 && page < args_.pages; }

  const Args& args_;
  int sequence_ = 0;
};

}  // namespace tw::indexer
