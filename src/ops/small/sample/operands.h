#pragma once

#include "plan/declaration.h"

// Draws a token from each row of logits. In order: the mask, biases, the repetition penalty, the presence and frequency
// penalties, temperature, top-k, top-p and min-p.
//
// With draw=0 it scores the tokens that it is given, and takes no setting of a draw. With spread=1 a GPU shares each
// row among many blocks, which needs a workspace.
namespace tilewright::sample {

enum Operand {
  kLogits,
  kTemperatures,
  kTopK,
  kTopP,
  kSeeds,
  kPositions,
  kTokens,
  kLogprobs,
  kMinP,
  kPenalties,
  kSlots,
  kBiases,
  kCounts,
  kTopCounts,
  kTopTokens,
  kTopLogprobs,
  kMasks
};
enum Size { kRows, kTableRows };

enum Penalty { kRepetition, kPresence, kFrequency, kPenaltyKinds };

// Such a token has the repetition penalty alone.
constexpr int kOnlyInPrompt = -1;

inline Declaration declaration() {
  const std::vector operands{
      // NaN counts as -inf.
      reads(kLogits, "logits", "dtype", "rows vocab").aligned(),
      // 0 is greedy, and there the lowest id wins a tie.
      reads(kTemperatures, "temperatures", "fp32", "rows").only("draw!=0"),
      // A top_k or a min_p of 0 or less keeps all, and so does a top_p of 1 or more.
      reads(kTopK, "top_k", "int32", "rows").only("draw!=0"),
      reads(kTopP, "top_p", "fp32", "rows").only("draw!=0"),
      // The randomness of a draw depends on its seed and position alone.
      reads(kSeeds, "seeds", "int64", "rows").only("draw!=0"),
      reads(kPositions, "positions", "int32", "rows").only("draw!=0"),
      writes(kTokens, "tokens", "int32", "rows").only("draw!=0"),
      reads(kTokens, "tokens", "int32", "rows"),
      // The token's log-softmax of the logits as they are given.
      writes(kLogprobs, "logprobs", "fp32", "rows"),
      reads(kMinP, "min_p", "fp32", "rows").only("min_p=1"),
      // A column for each Penalty.
      reads(kPenalties, "penalties", "fp32", "rows 3").only("penalties=1"),
      // A row of the next two, which no other row has; or -1 for no bias and no penalty.
      reads(kSlots, "slots", "int32", "rows").only("penalties=1"),
      reads(kBiases, "biases", "fp32", "table_rows vocab").aligned().only("penalties=1"),
      // Times drawn, or kOnlyInPrompt; a draw counts its own token.
      updates(kCounts, "counts", "int32", "table_rows vocab").aligned().only("penalties=1"),
      // How many of the likeliest tokens as given to list. The best come first, then -1 beside -inf.
      reads(kTopCounts, "top_counts", "int32", "rows").only("top!=0"),
      writes(kTopTokens, "top_tokens", "int32", "rows top").only("top!=0"),
      writes(kTopLogprobs, "top_logprobs", "fp32", "rows top").only("top!=0"),
      // Bit i of word j is set if token 32 j + i may be drawn.
      reads(kMasks, "masks", "int32", "rows vocab/32").only("mask=1"),
  };
  return {operands, {{"rows"}, {"table_rows"}}};
}

}  // namespace tilewright::sample
