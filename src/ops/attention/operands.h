#pragma once

#include "plan/declaration.h"

// The operands of `attention` and of `decode`. A sequence's queries are its last keys, or with prefix=1 follow them.
namespace tilewright::attention {

enum Operand {
  kQ,
  kK,
  kV,
  kOut,
  kQStarts,
  kKvLens,
  kBlockTable,
  kKvStarts,
  kSlots,
  kSinks,
  kAlibi,
  kKScale,
  kVScale,
  kLse,
  kOutScales,
  kIndices,
  kMask,
  kMaskStarts,
  kKNew,
  kVNew
};
enum Scalar { kSoftmaxScale };

// kIndexEntries is the width of the block table, the length of kSlots, or the rows of unpaged keys.
enum Size { kTokens, kSequences, kPages, kIndexEntries, kKvLen, kMaskEntries };

inline Declaration declaration() {
  const std::vector operands{
      reads(kQ, "q", "dtype", "tokens heads head_dim").aligned().only("op=attention"),
      reads(kQ, "q", "dtype", "sequences*q_len heads head_dim").aligned(),
      reads(kK, "k", "kv_dtype", "pages kv_heads head_dim").aligned().only("index=slots new_keys!=0"),
      reads(kK, "k", "kv_dtype", "pages page kv_heads head_dim")
          .aligned()
          .only("index!=packed index!=batched index!=dense"),
      reads(kK, "k", "kv_dtype", "entries kv_heads head_dim").aligned().only("index=packed"),
      reads(kK, "k", "kv_dtype", "sequences entries kv_heads head_dim").aligned(),
      reads(kV, "v", "kv_dtype", "pages kv_heads v_dim").aligned().only("v_in_k=0 index=slots new_keys!=0"),
      reads(kV, "v", "kv_dtype", "pages page kv_heads v_dim")
          .aligned()
          .only("v_in_k=0 index!=packed index!=batched index!=dense"),
      reads(kV, "v", "kv_dtype", "entries kv_heads v_dim").aligned().only("v_in_k=0 index=packed"),
      reads(kV, "v", "kv_dtype", "sequences entries kv_heads v_dim").aligned().only("v_in_k=0"),
      // Rows past the last sequence are left alone.
      writes(kOut, "out", "out_dtype", "tokens heads v_dim").only("op=attention"),
      writes(kOut, "out", "out_dtype", "sequences*q_len heads v_dim"),
      // Each sequence's first row of q.
      reads(kQStarts, "q_starts", "int32", "sequences+1").only("op=attention index!=dense"),
      reads(kKvLens, "kv_lens", "int32", "sequences").only("index=batched"),
      reads(kKvLens, "kv_lens", "int32", "sequences").only("index=table"),
      reads(kBlockTable, "block_table", "index_dtype", "sequences entries").only("index=table"),
      // Each sequence's first row of packed keys, or its first entry of slots, where an entry is page id * page +
      // position in the page.
      reads(kKvStarts, "kv_starts", "int32", "sequences+1").only("index=packed"),
      reads(kKvStarts, "kv_starts", "int32", "sequences+1").only("index=slots"),
      reads(kSlots, "slots", "index_dtype", "entries").only("index=slots"),
      // A score that joins each softmax and has no value.
      reads(kSinks, "sinks", "fp32", "heads").only("sinks=1"),
      // A score loses slope * |query position - key position|.
      reads(kAlibi, "alibi", "fp32", "heads").only("alibi=1 batched_alibi=0"),
      reads(kAlibi, "alibi", "fp32", "sequences heads").only("alibi=1 batched_alibi=1"),
      reads(kKScale, "k_scale", "fp32", "1").only("kv_dtype=fp8"),
      reads(kVScale, "v_scale", "fp32", "1").only("kv_dtype=fp8 v_in_k=0"),
      // The natural log-sum-exp of the scores and the sink.
      writes(kLse, "lse", "fp32", "tokens heads").only("lse=1 op=attention"),
      writes(kLse, "lse", "fp32", "sequences*q_len heads").only("lse=1"),
      // With these, `out` is block FP8. Blocks run along all of a token's heads.
      writes(kOutScales, "out_scales", "fp32", "tokens heads*v_dim/block")
          .ordered_by_scales()
          .only("out_dtype=fp8 op=attention"),
      writes(kOutScales, "out_scales", "fp32", "sequences*q_len heads*v_dim/block")
          .ordered_by_scales()
          .only("out_dtype=fp8"),
      // Sparse attention: the positions, within its sequence, of the keys that each query may see. They are in any
      // order, with -1 anywhere for none, and all heads share them.
      reads(kIndices, "indices", "int32", "tokens top").only("top!=0 op=attention"),
      reads(kIndices, "indices", "int32", "sequences*q_len top").only("top!=0"),
      // A zero in column j hides a sequence's new token j from the row's. With ragged_mask=1 each sequence has a matrix
      // of its own, with a row for each of its tokens, whose last columns count.
      reads(kMask, "mask", "uint8", "tokens mask_entries").only("mask=1 ragged_mask=0 op=attention"),
      reads(kMask, "mask", "uint8", "sequences*q_len mask_entries").only("mask=1 ragged_mask=0"),
      reads(kMask, "mask", "uint8", "mask_entries").only("mask=1"),
      reads(kMaskStarts, "mask_starts", "int32", "sequences+1").only("ragged_mask=1"),
      // The queries' own keys and values, which follow those that `slots` lists.
      reads(kKNew, "k_new", "dtype", "tokens kv_heads head_dim").aligned().only("new_keys=1"),
      reads(kVNew, "v_new", "dtype", "tokens kv_heads v_dim").aligned().only("new_keys=1 v_in_k=0"),
  };
  // kv_len is no dimension. It is the length of each sequence in a derived problem, which steers its configs.
  return {operands,
          {{"tokens"}, {"sequences"}, {"pages"}, {"entries"}, {"kv_len"}, {"mask_entries"}},
          {{"softmax_scale", "1/sqrt(head_dim)"}},
          kOutScales};
}

}  // namespace tilewright::attention
