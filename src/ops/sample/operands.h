#pragma once

// Draws a token from each row of logits: temperature first, then top-k, then top-p.
//
//   sample:rows=R,vocab=V   optional: dtype (fp32; or bf16, fp16), align
namespace tilewright::sample {

enum Operand {
  kLogits,        // [rows, vocab]; NaN counts as -inf
  kTemperatures,  // fp32 [rows]; 0 is greedy, and there the lowest id wins a tie
  kTopK,          // int32 [rows]; 0 or less keeps all
  kTopP,          // fp32 [rows]; 1 or more keeps all
  kSeeds,         // int64 [rows]
  kPositions,     // int32 [rows]; the randomness of a draw depends on its seed and position alone
  kTokens,        // out: int32 [rows]
  kLogprobs,      // out: fp32 [rows], the token's log-softmax of the logits as they are given
};

enum Size { kRows };

}  // namespace tilewright::sample
