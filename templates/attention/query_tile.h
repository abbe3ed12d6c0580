#pragma once

#include "templates/attention/args.h"
#include "templates/attention/sequence.h"
#include "templates/attention/softmax.h"
#include "templates/attention/split_kv/splits.h"
#include "templates/attention/variant.h"
#include "templates/common/report.h"
#include "templates/common/search.h"

namespace tw::attention {

// Where a finished row goes, and what its O must be multiplied by.
struct RowResult {
  char* out;  // fp32 if the keys are split
  float factor;
};

// One work item: a tile of (token, head) pairs that share a sequence and a KV head, and its KV split of the keys that
// they see. KV tiles lie at multiples of `TileKeys` whatever the queries are, so a row's bits don't depend on its
// neighbours. Any thread can make one alone.
template <class Spec, int TileKeys>
class QueryTile {
 public:
  using Index = typename Spec::Index;

  TW_DEVICE QueryTile(const AttentionArgs& args, int work_item) : args_(args) {
    kv_head_ = work_item % args.kv_heads;
    const int index = work_item / args.kv_heads;
    args.schedule == Schedule::decode ? find_decode_rows(index) : find_ragged_rows(index);
    if (empty()) return;
    keys_ = {args, sequence_};
    find_keys();
  }

  TW_DEVICE bool empty() const { return rows_ <= 0; }
  TW_DEVICE int rows() const { return rows_; }
  TW_DEVICE bool is_split() const { return Spec::kSplitKv && splits_ > 1; }
  TW_DEVICE int kv_head() const { return kv_head_; }

  TW_DEVICE int steps() const { return steps_; }
  TW_DEVICE int first_key(int step) const { return (first_tile_ + step) * TileKeys; }
  // Whether some row doesn't see all of the step's keys.
  TW_DEVICE bool on_edge(int step) const {
    return first_key(step) < common_first_ || first_key(step) + TileKeys > common_end_;
  }

  // These are null past the last row, and for keys that no row sees, whose memory may hold anything.
  TW_DEVICE const char* q_row(int row) const {
    return row < rows_ ? args_.q.row(tokens_.first + token(row), head(row)) : nullptr;
  }
  TW_DEVICE const char* cache_row(const CacheView& cache, int key) const {
    if (!sees(key)) return nullptr;
    const CacheRow row = cache_row(cache, key, entry(key));
    if (!row.present) report_bad_entry();
    return row.present ? row.data : nullptr;
  }

  // Whether any row sees the key, and it is this split's. Such keys form one run.
  TW_DEVICE bool sees(int key) const { return static_cast<uint32>(key - first_key_) < static_cast<uint32>(key_count_); }
  // None for a key that is not seen, or whose page is outside the cache.
  TW_DEVICE KeyPlace place(int key) const {
    if (!sees(key)) return KeyPlace::none();
    if (Keys::is_inside(args_, entry(key))) return Keys::place(args_, entry(key), key);
    report_bad_entry();
    return KeyPlace::none();
  }
  TW_DEVICE void report_bad_entry() const { report(args_.bad_indices, BadIndex::kv_entry); }

  // cache_row in two steps with no branch, of which only the first reads memory. The tile must have a step.
  // The caller reports a key that is seen but not present.
  TW_DEVICE Index entry(int key) const { return keys_.entry(args_, min(key, first_key_ + key_count_ - 1)); }
  TW_DEVICE CacheRow cache_row(const CacheView& cache, int key, Index entry, int byte = 0) const {
    const KeyPlace at = Keys::place(args_, entry, key);
    const uint64 offset = static_cast<uint32>(at.page) * static_cast<uint64>(cache.page_stride) +
                          static_cast<uint32>(at.slot) * static_cast<uint64>(cache.slot_stride);
    const char* start = cache.data + kv_head_ * cache.head_stride + byte;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): as a sum of pointers, NVRTC keeps each later offset in two registers.
    return {reinterpret_cast<const char*>(reinterpret_cast<uint64>(start) + offset),
            sees(key) && Keys::is_inside(args_, entry)};
  }

  // Padding rows follow the last real one.
  TW_DEVICE RowVariant variant(int row) const {
    row = min(row, rows_ - 1);
    return row_variant(DeviceMath<Spec>(), args_, head(row), position(row), keys_.length());
  }

  // The epilogue of a real row, given the sum over all of its keys. One thread of those that share the row writes its
  // lse.
  TW_DEVICE RowResult finish(int row, RowSoftmax softmax, bool writes_lse) const {
    float factor = args_.v_scale == nullptr ? 1.0F : *args_.v_scale;
    if (args_.sinks != nullptr && split_ == 0) {
      const float sink = args_.sinks[head(row)] * kLog2E;
      factor *= softmax.rescale_for(sink);
      softmax.add(sink);
    }
    factor *= softmax.normaliser();
    if (is_split()) {
      const int64 index = args_.partial_row(batch_split_, token(row), head(row));
      if (writes_lse) args_.split_kv.partial_lse[index] = softmax.log_sum_exp();
      return {reinterpret_cast<char*>(args_.split_kv.partial_out + index * Spec::kVDim), factor};
    }
    const int out_token = tokens_.first + token(row);
    if (writes_lse && args_.lse.data != nullptr) *args_.lse.at(out_token, head(row)) = softmax.log_sum_exp();
    return {args_.out.row(out_token, head(row)), factor};
  }

 private:
  using Keys = KeyList<Spec>;

  TW_DEVICE int token(int row) const { return args_.group.quotient(first_row_ + row); }
  TW_DEVICE int head(int row) const { return kv_head_ * args_.group.value + args_.group.remainder(first_row_ + row); }
  TW_DEVICE int position(int row) const {
    return args_.mask.first_position(tokens_.count, keys_.length()) + token(row);
  }

  TW_DEVICE void find_decode_rows(int index) {
    batch_split_ = index / args_.row_tiles;
    const KvSplit split =
        Spec::kSplitKv ? find_split<Spec>(args_, batch_split_) : KvSplit{batch_split_, batch_split_, 1};
    if (split.count == 0) return;
    sequence_ = split.sequence;
    split_ = batch_split_ - split.first;
    splits_ = split.count;
    tokens_ = tokens_of(args_.batch, sequence_);
    if (tokens_.count <= args_.batch.q_len) take_rows(index % args_.row_tiles);
  }

  TW_DEVICE void find_ragged_rows(int index) {
    // Later rows see more keys, so they start first.
    const int tile = args_.row_tiles - 1 - index;
    const auto first_tile = [&](int sequence) {
      return first_ragged_tile(sequence, first_token_of(args_.batch, sequence), args_.group.value, Spec::kTileRows);
    };
    sequence_ = find_segment(args_.batch.sequences, tile, first_tile);
    tokens_ = tokens_of(args_.batch, sequence_);
    if (args_.schedule == Schedule::ragged || tokens_.count > args_.batch.q_len)
      take_rows(tile - first_tile(sequence_));
  }

  TW_DEVICE void take_rows(int tile) {
    const int all_rows = tokens_.count * args_.group.value;
    if (tile < 0 || tile >= ceil_div(all_rows, Spec::kTileRows)) return;
    first_row_ = tile * Spec::kTileRows;
    rows_ = min(all_rows - first_row_, Spec::kTileRows);
  }

  TW_DEVICE void find_keys() {
    const Mask& mask = args_.mask;
    const int first = mask.first_key(position(0));
    const int end = mask.end_key(position(rows_ - 1), keys_.length());
    common_first_ = mask.first_key(position(rows_ - 1));
    common_end_ = mask.end_key(position(0), keys_.length());
    first_tile_ = first / TileKeys;
    steps_ = end > first ? ceil_div(end, TileKeys) - first_tile_ : 0;
    if (is_split()) {
      const int each = steps_ / splits_;
      const int longer = steps_ % splits_;
      first_tile_ += split_ * each + min(split_, longer);
      steps_ = each + (split_ < longer ? 1 : 0);
    }
    first_key_ = max(first, first_key(0));
    key_count_ = max(min(end, first_key(steps_)) - first_key_, 0);
  }

  const AttentionArgs& args_;
  int sequence_ = 0, kv_head_ = 0;
  int batch_split_ = 0;         // among all of the launch
  int split_ = 0, splits_ = 1;  // of the sequence
  TokenRange tokens_{};
  int first_row_ = 0, rows_ = 0;
  Keys keys_;
  int first_key_ = 0, key_count_ = 0;      // of this split's that any row sees
  int common_first_ = 0, common_end_ = 0;  // of those that every row sees
  int first_tile_ = 0, steps_ = 0;
};

}  // namespace tw::attention
