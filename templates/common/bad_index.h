#pragma once

// How kernels report an index or a length that is out of range. The host includes this too.
namespace tw {

enum class BadIndex : int {
  q_starts,
  kv_length,
  kv_entry,
  position,
  cache_slot,
  token_id,
  scale_id,
  penalty_slot,
  scored_token,
  expert_id,
  row_count,
};
constexpr int kBadIndexKinds = static_cast<int>(BadIndex::row_count) + 1;

// In pinned host memory, which a launch with good indices never touches.
struct BadIndexCounts {
  int of[kBadIndexKinds];
};

// A slot or an expert id that engines pad with.
constexpr int kPaddingIndex = -1;

}  // namespace tw
