#include <algorithm>
#include <optional>

#include "ops/attention/attention_op.h"
#include "ops/attention/operands.h"
#include "ops/attention/shape.h"
#include "ops/common/ragged_batch.h"
#include "plan/index_values.h"
#include "templates/attention/variant.h"

// check_lengths in templates/attention/sequence.h and SparseList::scan are the GPU's twins.
namespace tilewright::attention {
namespace {

struct Run {
  int64_t first, count;
};

Run run_of(const IndexReader::Values& starts, int64_t sequence, int64_t limit) {
  const int64_t first = starts.at(sequence, 0, limit);
  return {first, starts.at(sequence + 1, first, limit) - first};
}

void validate_token_mask(const IndexReader& reader, const std::optional<IndexReader::Values>& starts, int64_t sequence,
                         int64_t q_len) {
  const int64_t entries = reader.sizes[kMaskEntries];
  if (!starts) {
    if (entries >= q_len) return;
    reader.problem.refuse(fmt::format("sequence {} has {} queries but mask has {} columns", sequence, q_len, entries));
  }
  const int64_t flags = run_of(*starts, sequence, entries).count;
  if (flags % q_len == 0 && flags / q_len >= q_len) return;
  reader.problem.refuse(fmt::format("mask_starts gives sequence {0} {1} entries; expected {2} rows of at least {2}",
                                    sequence, flags, q_len));
}

// Visits the keys that a sequence's queries see, and refuses a position that is out of range. The lists of a padding
// sequence may hold anything.
template <class Visit>
void for_each_listed_key(const IndexReader::Values& lists, int64_t top, const tw::attention::Mask& mask, Run queries,
                         int kv_len, const Visit& visit) {
  const auto q_len = static_cast<int>(queries.count);
  for (int query = 0; query < q_len && kv_len != 0; ++query) {
    const int position = mask.first_position(q_len, kv_len) + query;
    const int first = mask.first_key(position), end = mask.end_key(position, kv_len);
    for (int64_t item = 0; item < top; ++item) {
      const int64_t key = lists.at(queries.first + query, item, tw::kPaddingIndex, kv_len - 1);
      if (key >= first && key < end) visit(key);
    }
  }
}

}  // namespace

void AttentionOp::validate_indices(const IndexReader& reader) const {
  const Sizes& sizes = reader.sizes;
  const tw::attention::Mask mask = mask_of(reader.problem);
  const bool has_new_keys = reader.has(kKNew);
  const int64_t page = has_new_keys ? 1 : reader.call[kK].shape[1];
  const int64_t keys_of_entry = reader.has(kBlockTable) ? page : 1;
  const auto read = [&](int operand) {
    return reader.has(operand) ? std::make_optional<IndexReader::Values>(reader, operand) : std::nullopt;
  };
  const auto q_starts = read(kQStarts), kv_starts = read(kKvStarts), kv_lens = read(kKvLens);
  const auto slots = read(kSlots), table = read(kBlockTable), lists = read(kIndices), mask_starts = read(kMaskStarts);
  const int64_t room = std::min(sizes[kIndexEntries] * keys_of_entry, kLargestSize);

  for (int64_t i = 0; i < sizes[kSequences]; ++i) {
    const int64_t tokens_each = sizes[kTokens] / sizes[kSequences];
    const Run queries = q_starts ? run_of(*q_starts, i, sizes[kTokens]) : Run{i * tokens_each, tokens_each};
    const auto q_len = static_cast<int>(queries.count);
    if (q_len == 0) continue;
    const Run keys = kv_starts ? run_of(*kv_starts, i, room) : Run{0, kv_lens ? kv_lens->at(i, 0, room) : room};
    const auto kv_len = static_cast<int>(std::min(keys.count + (has_new_keys ? q_len : 0), kLargestSize));
    if (mask.lacks_keys(q_len, kv_len, reader.has(kAlibi) || reader.has(kMask))) {
      refuse_missing_keys(reader.problem, i, q_len, kv_len);
    }
    if (reader.has(kMask) && kv_len != 0) validate_token_mask(reader, mask_starts, i, q_len);
    const auto check_entry_of = [&](int64_t key) {
      if (slots) slots->at(keys.first + key, 0, sizes[kPages] * page - 1);
      if (table) table->at(i, key / page, 0, sizes[kPages] - 1);
    };
    if (lists) {
      for_each_listed_key(*lists, reader.call[kIndices].shape[1], mask, queries, kv_len, check_entry_of);
      continue;
    }
    if (!slots && !table) continue;
    // Engines free the pages that have left the window.
    for (int64_t key = mask.first_seen(q_len, kv_len); key < keys.count; key += keys_of_entry - key % keys_of_entry) {
      check_entry_of(key);
    }
  }
}

}  // namespace tilewright::attention
