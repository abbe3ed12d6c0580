#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/schedule/request.h"

namespace tilewright {

constexpr int32_t kNoPenaltyRow = -1;
// In place of a page or of a state slot.
constexpr int32_t kNoSlot = -1;

// A sequence's KV pages for one group of layers, in order. It has none that lie behind their window.
struct BlockTable {
  int64_t end() const { return first + std::ssize(pages); }

  int64_t first = 0;  // how many those are
  std::vector<int32_t> pages;
};

// One sequence's part of a step: a prefill chunk, or one decode token.
struct BatchItem {
  RequestId request = 0;
  std::span<const TokenId> tokens;
  int64_t first_position = 0;                       // which is also how many of its tokens the cache holds
  std::span<const BlockTable> tables;               // they cover these tokens, and the keys that they see
  int32_t state_in = kNoSlot, state_out = kNoSlot;  // of its recurrent states; none to read means zeros
  bool samples = false;    // the last of these tokens is the last one known, so the next one is drawn
  bool is_masked = false;  // it samples, and only from the tokens that its grammar allows
  SamplingParams sampling;
  bool starts =
      false;  // its first step, or the first after a preemption: all before first_position is a prefix cache hit
  // Set if the host doesn't know its one token yet, which is then this one among the draws of the step before.
  std::optional<int64_t> pending_sample;

  // A sequence that has biases or penalties keeps them in a row of the sampler's tables, below the limit on sequences.
  // The row is filled when the item starts, from the next three.
  int32_t penalty_row = kNoPenaltyRow;
  std::span<const TokenId> prompt, output;
  std::span<const LogitBias> logit_bias;

  // The prompt's tokens to score. The first of them follows tokens[first_scoring].
  std::span<const TokenId> scored;
  int64_t first_scoring = 0;

  int64_t rope_offset = 0;  // the row of the rotary table that its position 0 has

  int64_t end_position() const { return first_position + std::ssize(tokens); }
  // In a KV cache with pages of this many tokens.
  int32_t slot_of(int64_t position, int64_t page, size_t table = 0) const {
    return static_cast<int32_t>(tables[table].pages[position / page - tables[table].first] * page + position % page);
  }
};

// All that passes from the scheduler to the device.
using Batch = std::vector<BatchItem>;

inline bool needs_masks(const Batch& batch) { return std::ranges::any_of(batch, &BatchItem::is_masked); }

// The tokens that a step's masked items may draw, an item after another. Each has a bit for every token, in whole
// words.
using TokenMasks = std::vector<uint32_t>;

// One that the device runs, and one that waits behind it.
constexpr int64_t kMaxStepsInFlight = 2;

}  // namespace tilewright
