#pragma once

#include "plan/declaration.h"

// Rotates the first rotary_dim values of each head of q and k in place, and writes k and v into a paged cache.
// With qk_norm=1 each head of q and k is first RMS-normalised as a whole, and scaled by its weights, or with
// zero_centered=1 by 1 + those. With v_norm=1 each head of v is normalised too, in place and with no weights.
// With kv_heads=0 there is only q, and no cache.
namespace tilewright::rope {

enum Operand { kQ, kK, kV, kPositions, kCosSin, kSlots, kKCache, kVCache, kKScale, kVScale, kQNorm, kKNorm };
enum Scalar { kEpsilon };
enum Size { kTokens, kPages, kTableRows };

inline Declaration declaration() {
  const std::vector operands{
      updates(kQ, "q", "dtype", "tokens heads head_dim").aligned().only("heads!=0 rotary_dim!=0"),
      updates(kQ, "q", "dtype", "tokens heads head_dim").aligned().only("heads!=0 qk_norm!=0"),
      updates(kK, "k", "dtype", "tokens kv_heads head_dim").aligned().only("kv_heads!=0 rotary_dim!=0"),
      updates(kK, "k", "dtype", "tokens kv_heads head_dim").aligned().only("kv_heads!=0 qk_norm!=0"),
      reads(kK, "k", "dtype", "tokens kv_heads head_dim").aligned().only("kv_heads!=0"),
      updates(kV, "v", "dtype", "tokens kv_heads v_dim").aligned().only("v_dim!=0 kv_heads!=0 v_norm!=0"),
      reads(kV, "v", "dtype", "tokens kv_heads v_dim").aligned().only("v_dim!=0 kv_heads!=0"),
      // Rows of cos_sin, which hold each pair's cosine and then each pair's sine.
      reads(kPositions, "positions", "int32", "tokens").only("rotary_dim!=0"),
      reads(kCosSin, "cos_sin", "table_dtype", "table_rows rotary_dim").aligned().only("rotary_dim!=0"),
      // Page id * page + position in the page; a token with -1 is not cached.
      reads(kSlots, "slots", "int32", "tokens").only("kv_heads!=0"),
      writes(kKCache, "k_cache", "kv_dtype", "pages page kv_heads head_dim")
          .aligned(Aligned::values)
          .only("kv_heads!=0"),
      writes(kVCache, "v_cache", "kv_dtype", "pages page kv_heads v_dim")
          .aligned(Aligned::values)
          .only("v_dim!=0 kv_heads!=0"),
      // The cache holds k / k_scale.
      reads(kKScale, "k_scale", "fp32", "1").only("kv_dtype=fp8 kv_heads!=0"),
      reads(kVScale, "v_scale", "fp32", "1").only("kv_dtype=fp8 v_dim!=0 kv_heads!=0"),
      reads(kQNorm, "q_norm", "dtype", "head_dim").aligned().only("qk_norm=1 heads!=0"),
      reads(kKNorm, "k_norm", "dtype", "head_dim").aligned().only("qk_norm=1 kv_heads!=0"),
  };
  return {operands,
          {{"tokens"}, {"pages"}, {"table_rows"}},
          {{.name = "epsilon", .fallback = "1e-6", .replaces_zero = 1e-6F, .may_be_negative = false}}};
}

}  // namespace tilewright::rope
