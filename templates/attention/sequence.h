#pragma once

#include "templates/attention/args.h"
#include "templates/common/report.h"

// Reads a batch's lengths and indices. They come from the caller's device memory, so each is forced into its range.
namespace tw::attention {

constexpr int kLongestSequence = 1 << 30;

struct TokenRange {
  int first, count;
};

TW_DEVICE int first_token_of(const Batch& batch, int sequence) {
  return batch.q_starts == nullptr ? sequence * batch.tokens_each : min(max(batch.q_starts[sequence], 0), batch.tokens);
}

TW_DEVICE TokenRange tokens_of(const Batch& batch, int sequence) {
  const int first = first_token_of(batch, sequence);
  return {first, max(first_token_of(batch, sequence + 1) - first, 0)};
}

struct KeyPlace {
  int page, slot;

  static constexpr KeyPlace none() { return {-1, 0}; }
  constexpr bool exists() const { return page >= 0; }
};

// Where one sequence's keys lie in the cache. Unpaged ones all have one entry, which is not read: the sequence's first
// slot if they are packed, and otherwise its page.
template <class Spec>
class KeyList {
  using Index = typename Spec::Index;

 public:
  KeyList() = default;
  TW_DEVICE KeyList(const AttentionArgs& args, int sequence) {
    const Batch& batch = args.batch;
    const auto* index = static_cast<const Index*>(batch.index);
    if constexpr (Spec::kHasKvStarts) {
      first_ = min(max(batch.kv_starts[sequence], 0), batch.index_entries);
      entries_ = index;
      length_ = min(max(batch.kv_starts[sequence + 1], first_), batch.index_entries) - first_;
      if constexpr (Spec::kNewKeys) {
        const TokenRange tokens = tokens_of(batch, sequence);
        cached_ = length_;
        length_ += min(tokens.count, kLongestSequence - cached_);
        first_new_entry_ = kFirstNewEntry + min(tokens.first, kFirstNewEntry - 1);
      }
    } else if constexpr (Spec::kUnpaged) {
      first_ = sequence;
      length_ =
          batch.kv_lens == nullptr ? batch.index_entries : min(max(batch.kv_lens[sequence], 0), batch.index_entries);
    } else {
      const int64 room = min<int64>(int64{batch.index_entries} * args.page.value, kLongestSequence);
      entries_ = index + sequence * batch.table_stride;
      length_ = min(max(batch.kv_lens[sequence], 0), static_cast<int>(room));
    }
  }

  // For a wave whose lanes all have this sequence.
  TW_DEVICE void make_uniform() {
    if constexpr (Spec::kSlots || Spec::kUnpaged) first_ = wave_uniform(first_);
    length_ = wave_uniform(length_);
    if constexpr (Spec::kNewKeys) {
      cached_ = wave_uniform(cached_);
      first_new_entry_ = wave_uniform(first_new_entry_);
    }
  }

  TW_DEVICE int length() const { return length_; }

  // Reading a key's entry is apart from using it, so that a kernel can read ahead.
  TW_DEVICE const Index* entry_address(const AttentionArgs& args, int key) const {
    return &entries_[Spec::kSlots ? first_ + key : args.page.quotient(key)];
  }
  TW_DEVICE Index entry(const AttentionArgs& args, int key) const {
    if (Spec::kNewKeys && key >= cached_) return first_new_entry_ + (key - cached_);
    return Spec::kUnpaged ? first_ : *entry_address(args, key);
  }

  // The place of an entry that is not inside the cache means nothing.
  static TW_DEVICE bool is_inside(const AttentionArgs& args, Index entry) {
    if constexpr (Spec::kUnpaged) return true;
    if (Spec::kNewKeys && entry >= kFirstNewEntry) return entry - kFirstNewEntry < args.batch.tokens;
    const uint32 limit = static_cast<uint32>(args.pages) * (Spec::kSlots ? args.page.value : 1);
    if constexpr (sizeof(Index) == sizeof(uint32)) return static_cast<uint32>(entry) < limit;
    return static_cast<uint64>(entry) < limit;
  }
  static TW_DEVICE KeyPlace place(const AttentionArgs& args, Index entry, int key) {
    if constexpr (Spec::kPacked) return {0, static_cast<int>(entry) + key};
    if constexpr (Spec::kUnpaged) return {static_cast<int>(entry), key};
    if constexpr (!Spec::kSlots) return {static_cast<int>(entry), args.page.remainder(key)};
    const int slot = static_cast<int>(entry & 0x7fffffff);
    return {args.page.quotient(slot), args.page.remainder(slot)};
  }

 private:
  const Index* entries_ = nullptr;
  int first_ = 0;  // of the slots, or the entry of unpaged keys
  int length_ = 0;
  int cached_ = 0, first_new_entry_ = 0;  // with new keys
};

// Reports what the above force into range. src/ops/attention/validate_indices.cpp is the host's twin.
template <class Spec>
TW_DEVICE void check_lengths(const AttentionArgs& args, int sequence) {
  const Batch& batch = args.batch;
  const auto is_run = [&](const int* starts, int limit) {
    return starts[sequence] >= 0 && starts[sequence] <= starts[sequence + 1] && starts[sequence + 1] <= limit;
  };
  if (batch.q_starts != nullptr && !is_run(batch.q_starts, batch.tokens)) report(args.bad_indices, BadIndex::q_starts);
  const auto [first_token, tokens] = tokens_of(batch, sequence);
  if (tokens == 0) return;
  const int keys = KeyList<Spec>(args, sequence).length();
  const bool in_range = Spec::kHasKvStarts
                            ? is_run(batch.kv_starts, batch.index_entries)
                            : (Spec::kUnpaged && batch.kv_lens == nullptr) || keys == batch.kv_lens[sequence];
  if (!in_range || args.mask.lacks_keys(tokens, keys, Spec::kAlibi || Spec::kTokenMask)) {
    report(args.bad_indices, BadIndex::kv_length);
  }
  if (Spec::kTokenMask && keys != 0 && args.token_mask.of(sequence, first_token, tokens).flags == nullptr) {
    report(args.bad_indices, BadIndex::kv_length);
  }
}

// Of all sequences, by `threads` of each block. Only the first few blocks read anything.
template <class Spec>
TW_DEVICE void check_lengths(const AttentionArgs& args, int thread, int threads) {
  for (int64 sequence = int64{block_index()} * threads + thread; sequence < args.batch.sequences;
       sequence += int64{args.blocks} * threads) {
    check_lengths<Spec>(args, static_cast<int>(sequence));
  }
}

}  // namespace tw::attention
