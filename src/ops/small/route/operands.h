#pragma once

#include "plan/declaration.h"

// Each token's experts and their weights, for `moe` with router=given. An expert's score is the softmax or sigmoid of
// its logit, and its key is that plus its bias. The experts form equal groups, of which the top_groups best are kept;
// among those, the top_k keys win. A weight is a winner's score, over the winners' sum if renormalised, times kScale.
namespace tilewright::route {

enum Operand { kLogits, kBias, kExpertIds, kExpertWeights, kExpertScales };
enum Scalar { kScale };
enum Size { kTokens };

inline Declaration declaration() {
  const std::vector operands{
      // NaN and -inf count as the lowest float.
      reads(kLogits, "logits", "dtype", "tokens experts"),
      reads(kBias, "bias", "fp32", "experts").only("bias=1"),
      // Best first; the lowest id wins a tie.
      writes(kExpertIds, "expert_ids", "int32", "tokens top_k"),
      writes(kExpertWeights, "expert_weights", "fp32", "tokens top_k"),
      // Each weight is also multiplied by its expert's.
      reads(kExpertScales, "expert_scales", "fp32", "experts").only("expert_scales=1"),
  };
  return {operands, {{"tokens"}}, {{"scale", "1"}}, kExpertScales};
}

}  // namespace tilewright::route
