#pragma once

#include "templates/common/bad_index.h"
#include "templates/common/types.h"
#include "templates/small/args.h"

// The arguments of `sample`, for its templates and its CPU kernel. src/ops/small/sample/operands.h gives the meanings.
namespace tw::sample {

constexpr int kMaxTopTokens = 32;
constexpr int kSampleBins = 256;
constexpr float kToBase2 = 1.4426950408889634F;

// A chunk is the runs of this many adjacent lanes.
constexpr int kChunkLanes = 32;
constexpr int kChunkValues = kChunkLanes * kRunLength;

// Weights are relative to the chunk's own top.
struct alignas(16) ChunkSummary {
  float top;
  float mass;
  float score;  // of the winner of the chunk's race
  int winner;
};

// A row has a list of summaries for each of these.
enum class Summarised {
  as_given,  // for log-probabilities; there is no race
  to_draw,   // with the Adjustment and the temperature; only the tops, unless the whole row races
};

constexpr int kMaskBits = 32;

// A row's biases, penalties and mask.
struct Adjustment {
  const float* biases = nullptr;
  int32* counts = nullptr;
  float repetition = 1, inverse_repetition = 1, presence = 0, frequency = 0;
  const uint32* mask = nullptr;

  constexpr bool has_tables() const { return counts != nullptr; }
  constexpr bool applies() const { return has_tables() || mask != nullptr; }
  // Bit i is set if the mask allows token `first + i`, up to the end of that token's word.
  constexpr uint32 allowed_from(int first) const { return mask[first / kMaskBits] >> first % kMaskBits; }
  constexpr void count(int token) const {
    if (has_tables()) counts[token] = min(max(counts[token], 0), 0x7ffffffe) + 1;
  }
};

// Pointers are null where the problem has no such operand.
struct Args {
  View logits, penalties, biases, counts, top_tokens, top_logprobs, masks;
  const float* temperatures;
  const int32* top_k;
  const float* top_p;
  const float* min_p;
  const int64* seeds;
  const int32* positions;
  const int32* slots;
  const int32* top_counts;
  int32* tokens;
  float* logprobs;
  ChunkSummary* summaries;  // [rows, 2, chunks], if the rows are spread over blocks
  int rows, vocab, table_rows, top;
  BadIndexCounts* bad_indices;

  constexpr bool draws() const { return temperatures != nullptr; }
  constexpr bool is_greedy(int64 row) const { return !(temperatures[row] > 0); }
  constexpr bool has_top_k(int64 row) const { return top_k[row] > 0 && top_k[row] < vocab; }
  constexpr bool races_whole_row(int64 row) const { return !is_greedy(row) && !has_top_k(row); }
  // Within these limits no weight is 0 * inf.
  constexpr float sharpness(int64 row) const { return min(max(kToBase2 / temperatures[row], 1e-30F), 1e30F); }

  constexpr Adjustment adjustment(int64 row) const {
    const int slot = slots == nullptr ? -1 : slots[row];
    const uint32* mask = masks.data == nullptr ? nullptr : masks.at<uint32>(row);
    if (slot < 0 || slot >= table_rows) return {nullptr, nullptr, 1, 1, 0, 0, mask};
    const float* own = penalties.at<float>(row);
    return {biases.at<float>(slot), counts.at<int32>(slot), own[0], 1 / own[0], own[1], own[2], mask};
  }

  constexpr int top_count(int64 row) const { return top == 0 ? 0 : min(max(top_counts[row], 0), min(top, vocab)); }
  constexpr void set_top(int64 row, int place, int token, float logprob) const {
    top_tokens.at<int32>(row)[place] = token;
    top_logprobs.at<float>(row)[place] = logprob;
  }

  constexpr int chunks() const { return ceil_div(vocab, kChunkValues); }
  constexpr ChunkSummary* summaries_of(int64 row, Summarised logits_as) const {
    return summaries == nullptr ? nullptr : summaries + (2 * row + static_cast<int>(logits_as)) * chunks();
  }
};

// The shared memory of sample.h.
struct SampleShared {
  char reduction[kReductionBytes];
  int bins[kSampleBins];
  int bin, rank_in_bin;
  int leaders;
  float leader_logits[kMaxTopTokens];
  int leader_ids[kMaxTopTokens];
};

}  // namespace tw::sample
