#pragma once

#include "plan/declaration.h"

// Makes the operands of `indexer` from its three projections. k goes through a LayerNorm. The first rotary_dim values
// of k and of each head of q are rotated. With an FP8 out_dtype, k and each head of q are then quantised, each by a
// scale of its own. All of that is in FP32, with one rounding at the end.
namespace tilewright::indexer_inputs {

enum Operand { kQ, kK, kWeights, kKNorm, kKBias, kPositions, kCosSin, kSlots, kQOut, kWeightsOut, kKCache, kKScales };
enum Scalar { kEpsilon, kScale };
enum Size { kTokens, kPages, kTableRows };

inline Declaration declaration() {
  const std::vector operands{
      reads(kQ, "q", "dtype", "tokens heads head_dim"),
      reads(kK, "k", "dtype", "tokens head_dim"),
      reads(kWeights, "weights", "weights_dtype", "tokens heads"),
      reads(kKNorm, "k_norm", "fp32", "head_dim"),
      reads(kKBias, "k_bias", "fp32", "head_dim"),
      // Rows of cos_sin, which hold each pair's cosine and then each pair's sine.
      reads(kPositions, "positions", "int32", "tokens").only("rotary_dim!=0"),
      reads(kCosSin, "cos_sin", "table_dtype", "table_rows rotary_dim").only("rotary_dim!=0"),
      // Page id * page + position in the page; a token with -1 is not cached.
      reads(kSlots, "slots", "int32", "tokens"),
      writes(kQOut, "q_out", "out_dtype", "tokens heads head_dim"),
      // weights * scale * the scale of that head of q_out.
      writes(kWeightsOut, "weights_out", "fp32", "tokens heads"),
      writes(kKCache, "k_cache", "out_dtype", "pages page head_dim"),
      writes(kKScales, "k_scales", "fp32", "pages page").only("out_dtype=fp8"),
  };
  return {operands,
          {{"tokens"}, {"pages"}, {"table_rows"}},
          {{.name = "epsilon", .fallback = "1e-6", .replaces_zero = 1e-6F, .may_be_negative = false},
           {.name = "scale", .fallback = "1/sqrt(heads*head_dim)", .may_be_negative = false}}};
}

}  // namespace tilewright::indexer_inputs
