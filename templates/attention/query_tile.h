#pragma once

#include "templates/attention/args.h"
#include "templates/attention/sequence.h"
#include "templates/attention/softmax.h"
#include "templates/attention/sparse_list.h"
#include "templates/attention/variant.h"
#include "templates/common/report.h"

namespace tw::attention {

// Where a finished row goes, and what its O must be multiplied by.
struct RowResult {
  char* out;  // fp32 if the keys are split
  float factor;
};

// One work item: a tile of (token, head) pairs that share a sequence and a KV head, and its KV split of the keys that
// they see. KV tiles lie at multiples of `TileKeys` whatever the queries are, so a row's bits don't depend on its
// neighbours. All lanes of a wave make one together.
//
// In sparse attention the rows are heads of one token, and the steps go along its list: a "key" is an item of the list,
// which gives the key's position.
template <class Spec, int TileKeys>
class QueryTile {
 public:
  using Index = typename Spec::Index;

  TW_DEVICE QueryTile(const AttentionArgs& args, const WorkItem& item) : args_(args), item_(item) {
    const TokenRange tokens = tokens_of(args.batch, item.sequence);
    keys_ = {args, item.sequence};
    // Once a block has written to memory, compilers no longer see that its lanes read the same.
    tokens_ = Spec::kSplitKv ? TokenRange{wave_uniform(tokens.first), wave_uniform(tokens.count)} : tokens;
    if constexpr (Spec::kSplitKv) keys_.make_uniform();
    const bool is_short = tokens_.count <= args.batch.q_len;
    if (args.schedule == Schedule::ragged || is_short == (args.schedule == Schedule::decode)) take_rows(item.row_tile);
    if (!empty()) Spec::kSparse ? find_listed_keys() : find_keys();
  }

  TW_DEVICE bool empty() const { return rows_ <= 0; }
  TW_DEVICE int rows() const { return rows_; }
  TW_DEVICE bool is_split() const { return Spec::kSplitKv && item_.split.count > 1; }
  TW_DEVICE int kv_head() const { return item_.kv_head; }

  // For finish_tile.
  TW_DEVICE const AttentionArgs& args() const { return args_; }
  TW_DEVICE int sequence() const { return item_.sequence; }
  TW_DEVICE TokenRange tokens() const { return tokens_; }
  TW_DEVICE int first_row() const { return first_row_; }
  TW_DEVICE int worker() const { return item_.worker; }
  TW_DEVICE const KvSplit& split() const { return item_.split; }
  TW_DEVICE char* out_row(int row) const { return args_.out.row(tokens_.first + token(row), head(row)); }
  TW_DEVICE void write_lse(int row, const RowSoftmax& softmax) const {
    if (args_.lse.data != nullptr) *args_.lse.at(tokens_.first + token(row), head(row)) = softmax.log_sum_exp();
  }

  TW_DEVICE int steps() const { return steps_; }
  TW_DEVICE int first_key(int step) const { return (first_tile_ + step) * TileKeys; }
  // Whether some row doesn't see all of the step's keys.
  TW_DEVICE bool on_edge(int step) const {
    return first_key(step) < common_first_ || first_key(step) + TileKeys > common_end_;
  }
  // The steps that are not on an edge are those from the first of these up to the second, which may be less.
  TW_DEVICE int first_unmasked_step() const {
    return min(max(ceil_div(common_first_, TileKeys) - first_tile_, 0), steps_);
  }
  TW_DEVICE int end_unmasked_step() const { return min(common_end_ / TileKeys - first_tile_, steps_); }

  // These are null past the last row, and for keys that no row sees, whose memory may hold anything.
  TW_DEVICE const char* q_row(int row) const {
    return row < rows_ ? args_.q.row(tokens_.first + token(row), head(row)) : nullptr;
  }
  TW_DEVICE const char* cache_row(const CacheView& cache, int key) const {
    if (!sees(key)) return nullptr;
    const int position = Spec::kSparse ? position_of(key, listed(key)) : key;
    const KeyPlace at = Spec::kSparse ? listed_place(position, listed_entry(position)) : place(key, entry(key));
    return at.exists() ? cache_row(cache, at) : nullptr;
  }

  // Whether any row sees the key, and it is this split's. Such keys form one run, though a list's may have holes.
  TW_DEVICE bool sees(int key) const { return static_cast<uint32>(key - first_key_) < static_cast<uint32>(key_count_); }
  TW_DEVICE int first_seen() const { return first_key_; }
  TW_DEVICE int end_seen() const { return first_key_ + key_count_; }
  // None for a key that is not seen, or whose page is outside the cache.
  TW_DEVICE KeyPlace place(int key, Index entry) const {
    return sees(key) ? checked_place(key, entry) : KeyPlace::none();
  }
  TW_DEVICE void report_bad_entry() const { report(args_.bad_indices, BadIndex::kv_entry); }

  // cache_row in steps, so that a kernel can read entries ahead. The tile must have a step.
  TW_DEVICE const Index* entry_address(int key) const { return keys_.entry_address(args_, min(key, end_seen() - 1)); }
  TW_DEVICE Index entry(int key) const { return keys_.entry(args_, min(key, end_seen() - 1)); }
  TW_DEVICE const char* cache_row(const CacheView& cache, KeyPlace at, int byte = 0) const {
    if (Spec::kNewKeys && at.page >= kFirstNewEntry)
      return cache.new_rows.row(at.page - kFirstNewEntry, kv_head()) + byte;
    const uint64 offset = static_cast<uint32>(at.page) * static_cast<uint64>(cache.page_stride) +
                          static_cast<uint32>(at.slot) * static_cast<uint64>(cache.slot_stride);
    const char* start = cache.data + kv_head() * cache.head_stride + byte;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): as a sum of pointers, NVRTC keeps each later offset in two registers.
    return reinterpret_cast<const char*>(reinterpret_cast<uint64>(start) + offset);
  }

  // The same steps in sparse attention, where two more come first. The position of a hole is kPaddingIndex.
  TW_DEVICE int listed(int key) const { return list_[min(key, end_seen() - 1)]; }
  TW_DEVICE int position_of(int key, int listed) const {
    return key < end_seen() && list_.admits(listed) ? listed : kPaddingIndex;
  }
  TW_DEVICE Index listed_entry(int position) const { return keys_.entry(args_, max(position, 0)); }
  TW_DEVICE KeyPlace listed_place(int position, Index entry) const {
    return position >= 0 ? checked_place(position, entry) : KeyPlace::none();
  }

  // In a step that is on an edge.
  TW_DEVICE float masked(const RowVariant& row, float score, int key) const {
    if constexpr (Spec::kSparse) return position_of(key, listed(key)) >= 0 ? score : -infinity();
    if constexpr (Spec::kTokenMask) {
      const int other = key - first_new_key();
      const bool is_new = static_cast<uint32>(other) < static_cast<uint32>(tokens_.count);
      if (is_new && token_flags_.hides(row.position - first_new_key(), other)) score = -infinity();
    }
    return row.masked(DeviceMath<Spec>(), score, key);
  }

  // Padding rows follow the last real one.
  TW_DEVICE RowVariant variant(int row) const {
    row = min(row, rows_ - 1);
    return row_variant(DeviceMath<Spec>(), args_, item_.sequence, head(row), position(row), keys_.length());
  }

  // The epilogue of a real row, given the sum over all of its keys. One thread of those that share the row writes its
  // lse.
  TW_DEVICE RowResult finish(int row, RowSoftmax softmax, bool writes_lse) const {
    float factor = args_.v_scale == nullptr ? 1.0F : *args_.v_scale;
    if (args_.sinks != nullptr && split().index == 0) {
      const float sink = args_.sinks[head(row)] * kLog2E;
      factor *= softmax.rescale_for(sink);
      softmax.add(sink);
    }
    factor *= softmax.normaliser();
    if (is_split()) {
      const SplitKvArgs& split_kv = args_.split_kv;
      if (writes_lse) split_kv.lse_of(worker(), split().index)[row] = softmax.log_sum_exp();
      return {reinterpret_cast<char*>(split_kv.out_of(worker(), split().index, Spec::kVDim) + row * Spec::kVDim),
              factor};
    }
    if (writes_lse) write_lse(row, softmax);
    return {out_row(row), factor};
  }

 private:
  using Keys = KeyList<Spec>;

  TW_DEVICE const Divisor& token_rows() const { return args_.token_rows(Spec::kSparse); }
  TW_DEVICE int token(int row) const { return token_rows().quotient(first_row_ + row); }
  TW_DEVICE int head(int row) const { return kv_head() * args_.group.value + token_rows().remainder(first_row_ + row); }
  TW_DEVICE int first_new_key() const { return args_.mask.first_position(tokens_.count, keys_.length()); }
  TW_DEVICE int position(int row) const { return first_new_key() + token(row); }

  TW_DEVICE KeyPlace checked_place(int position, Index entry) const {
    if (Keys::is_inside(args_, entry)) return Keys::place(args_, entry, position);
    report_bad_entry();
    return KeyPlace::none();
  }

  TW_DEVICE void take_rows(int tile) {
    const int all_rows = tokens_.count * token_rows().value;
    if (tile < 0 || tile >= ceil_div(all_rows, Spec::kTileRows)) return;
    first_row_ = tile * Spec::kTileRows;
    const int left = Spec::kSparse ? args_.group.value - token_rows().remainder(first_row_) : all_rows - first_row_;
    rows_ = min(left, Spec::kTileRows);
  }

  TW_DEVICE void find_keys() {
    const Mask& mask = args_.mask;
    const int first = mask.first_key(position(0));
    const int end = mask.end_key(position(rows_ - 1), keys_.length());
    common_first_ = mask.first_key(position(rows_ - 1));
    common_end_ = mask.end_key(position(0), keys_.length());
    if constexpr (Spec::kTokenMask) {
      token_flags_ = args_.token_mask.of(item_.sequence, tokens_.first, tokens_.count);
      common_end_ = min(common_end_, first_new_key());
    }
    first_tile_ = first / TileKeys;
    steps_ = end > first ? ceil_div(end, TileKeys) - first_tile_ : 0;
    if (is_split()) {
      const int end_tile = min(first_tile_ + steps_, split().end_tile);
      first_tile_ = max(first_tile_, split().first_tile);
      steps_ = max(end_tile - first_tile_, 0);
    }
    first_key_ = max(first, first_key(0));
    key_count_ = max(min(end, first_key(steps_)) - first_key_, 0);
  }

  // The steps end with the last key, and are unmasked up to the first hole. So the usual list, whose -1 all come last,
  // is read for a mask in one step at most.
  TW_DEVICE void find_listed_keys() {
    // The list of a padding sequence may hold anything.
    if (keys_.length() == 0) return;
    list_ = {args_, tokens_.first + token(0), position(0), keys_.length()};
    first_tile_ = is_split() ? wave_uniform(split().first_tile) : 0;
    first_key_ = first_key(0);
    const bool is_last = !is_split() || split().index == split().count - 1;
    const int end = is_last ? args_.sparse.top : min(split().end_tile * TileKeys, args_.sparse.top);
    const SparseList::Extent extent = list_.scan(args_, first_key_, end, keys_.length());
    key_count_ = extent.end - first_key_;
    common_end_ = extent.first_hole;
    steps_ = ceil_div(key_count_, TileKeys);
  }

  const AttentionArgs& args_;
  WorkItem item_;
  TokenRange tokens_{};
  int first_row_ = 0, rows_ = 0;
  Keys keys_;
  SparseList list_;
  TokenFlags token_flags_;
  int first_key_ = 0, key_count_ = 0;      // of this split's that any row sees
  int common_first_ = 0, common_end_ = 0;  // of those that every row sees
  int first_tile_ = 0, steps_ = 0;
};

}  // namespace tw::attention
