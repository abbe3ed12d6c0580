#include <algorithm>
#include <optional>

#include "ops/attention/attention_op.h"
#include "ops/attention/operands.h"
#include "plan/index_values.h"
#include "templates/attention/variant.h"

// check_lengths in templates/attention/sequence.h is the GPU's twin.
namespace tilewright::attention {
namespace {

struct Run {
  int64_t first, count;
};

Run run_of(const IndexReader::Values& starts, int64_t sequence, int64_t limit) {
  const int64_t first = starts.at(sequence, 0, limit);
  return {first, starts.at(sequence + 1, first, limit) - first};
}

// A Shape would allocate.
tw::attention::Mask mask_of(const Problem& problem) {
  return {problem.flag("causal"), problem.flag("prefix"), static_cast<int>(problem.integer("window")),
          static_cast<int>(problem.integer("chunk"))};
}

}  // namespace

void AttentionOp::validate_indices(const IndexReader& reader) const {
  const Sizes& sizes = reader.sizes;
  const tw::attention::Mask mask = mask_of(reader.problem);
  const int64_t page = reader.call[kK].shape[1];
  const bool by_slots = reader.has(kSlots);
  std::optional<IndexReader::Values> q_starts;
  if (reader.has(kQStarts)) q_starts.emplace(reader, kQStarts);
  const auto lengths = reader.read(by_slots ? kKvStarts : kKvLens);
  const auto index = reader.read(by_slots ? kSlots : kBlockTable);

  for (int64_t i = 0; i < sizes[kSequences]; ++i) {
    const auto q_len =
        static_cast<int>(q_starts ? run_of(*q_starts, i, sizes[kTokens]).count : sizes[kTokens] / sizes[kSequences]);
    if (q_len == 0) continue;
    const Run keys = by_slots ? run_of(lengths, i, sizes[kIndexEntries])
                              : Run{0, lengths.at(i, 0, std::min(sizes[kIndexEntries] * page, kLargestSize))};
    const auto kv_len = static_cast<int>(keys.count);
    if (mask.lacks_keys(q_len, kv_len, reader.has(kAlibi))) validate_lengths(reader.problem, i, q_len, kv_len);
    // Engines free the pages that have left the window.
    const int first_seen = mask.first_seen(q_len, kv_len);
    if (by_slots) {
      for (int key = first_seen; key < kv_len; ++key) index.at(keys.first + key, 0, sizes[kPages] * page - 1);
    } else if (first_seen < kv_len) {
      for (int64_t entry = first_seen / page; entry * page < kv_len; ++entry) index.at(i, entry, 0, sizes[kPages] - 1);
    }
  }
}

}  // namespace tilewright::attention
