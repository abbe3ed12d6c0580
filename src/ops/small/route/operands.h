#pragma once

// Chooses and weighs each token's experts, for `moe` with router=given. An expert's score is the softmax or sigmoid of
// its logit, and its key is that plus its bias. The experts form equal groups, of which the top_groups best are kept;
// among those, the top_k keys win. A weight is a winner's score, over the winners' sum if renormalised, times kScale.
//
//   route:tokens=T,experts=E,top_k=K   optional: router (softmax; or sigmoid), renormalize (1), bias (0), groups (1),
//                                                top_groups (groups), group_key (max; or top2, the sum of its best two)
namespace tilewright::route {

enum Operand {
  kLogits,         // fp32 [tokens, experts]; NaN and -inf count as the lowest float
  kBias,           // bias=1: fp32 [experts]
  kExpertIds,      // int32 [tokens, top_k], best first; the lowest id wins a tie
  kExpertWeights,  // fp32 [tokens, top_k]
};

// Zero means 1.
enum Scalar { kScale };

enum Size { kTokens };

}  // namespace tilewright::route
