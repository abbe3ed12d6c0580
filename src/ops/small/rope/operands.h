#pragma once

// Rotates the first rotary_dim values of each head of q and k in place, and writes k and v into a paged cache.
//
//   rope:tokens=T,heads=H,kv_heads=G,head_dim=D
//   optional: v_dim (head_dim; 0 if there is no v), rotary_dim (head_dim; 0 makes it a plain KV write),
//             pairs (halves; or adjacent), page (16), dtype (bf16; or fp16), kv_dtype (dtype; or fp8), align
namespace tilewright::rope {

enum Operand {
  kQ,          // [tokens, heads, head_dim]; absent if heads or rotary_dim is 0
  kK,          // [tokens, kv_heads, head_dim]
  kV,          // [tokens, kv_heads, v_dim]; absent if v_dim is 0
  kPositions,  // int32 [tokens], rows of kCosSin
  kCosSin,  // fp32 [any length, rotary_dim]: each pair's cosine, then each pair's sine. Both absent if rotary_dim is 0
  kSlots,   // int32 [tokens], page id * page + position in the page; a token with -1 is not cached
  kKCache,  // [pages, page, kv_heads, head_dim]
  kVCache,  // [pages, page, kv_heads, v_dim]; absent if v_dim is 0
  kKScale,  // FP8 cache: fp32 [1]; the cache holds k / scale
  kVScale,  // FP8 cache: fp32 [1]; absent if v_dim is 0
};

enum Size { kTokens, kPages, kTableRows };

}  // namespace tilewright::rope
