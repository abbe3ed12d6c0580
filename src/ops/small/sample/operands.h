#pragma once

// Draws a token from each row of logits. In order: biases, the repetition penalty, the presence and frequency
// penalties, temperature, top-k, top-p and min-p.
//
//   sample:rows=R,vocab=V   optional: dtype (fp32; or bf16, fp16), align, min_p (0), penalties (0), top (0), draw (1),
//                           spread (0)
//
// With draw=0 it scores the tokens that it is given, and takes no setting of a draw. With spread=1 a GPU shares each
// row among many blocks, which needs a workspace.
namespace tilewright::sample {

enum Operand {
  kLogits,        // [rows, vocab]; NaN counts as -inf
  kTemperatures,  // fp32 [rows]; 0 is greedy, and there the lowest id wins a tie
  kTopK,          // int32 [rows]; 0 or less keeps all
  kTopP,          // fp32 [rows]; 1 or more keeps all
  kSeeds,         // int64 [rows]
  kPositions,     // int32 [rows]; the randomness of a draw depends on its seed and position alone
  kTokens,        // out, or with draw=0 in: int32 [rows]
  kLogprobs,      // out: fp32 [rows], the token's log-softmax of the logits as they are given

  // With min_p=1:
  kMinP,  // fp32 [rows]; 0 or less keeps all

  // With penalties=1:
  kPenalties,  // fp32 [rows, 3]: repetition, presence and frequency
  kSlots,      // int32 [rows]: a row of the next two, which no other row has; or -1 for no bias and no penalty
  kBiases,     // fp32 [any length, vocab]
  kCounts,     // in and out: int32 [the same, vocab]: times drawn, or kOnlyInPrompt; a draw counts its own token

  // With top=N:
  kTopCounts,    // int32 [rows]: how many to list, up to N
  kTopTokens,    // out: int32 [rows, N]: the likeliest as given, best first, then -1
  kTopLogprobs,  // out: fp32 [rows, N]; -inf beside a -1
};

enum Size { kRows, kTableRows };

enum Penalty { kRepetition, kPresence, kFrequency, kPenaltyKinds };

// Such a token has the repetition penalty alone.
constexpr int kOnlyInPrompt = -1;

}  // namespace tilewright::sample
