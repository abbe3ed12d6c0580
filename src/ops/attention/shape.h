#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/problem.h"
#include "core/target.h"
#include "plan/call.h"
#include "support/arithmetic.h"
#include "templates/attention/variant.h"

namespace tilewright::attention {

// Where a sequence's keys lie. With the last three they are unpaged.
enum class KeyIndex { table, slots, packed, batched, dense };

// An `attention` or `decode` problem with every default resolved for a target.
struct Shape {
  Shape(const Problem& problem, const Target& target);

  bool is_decode() const { return decode_q_len != 0; }
  bool quantizes() const { return is_fp8(out_dtype); }
  bool is_sparse() const { return top != 0; }
  bool has_slots() const { return index == KeyIndex::slots; }
  bool is_unpaged() const { return index != KeyIndex::table && !has_slots(); }
  bool has_kv_starts() const { return has_slots() || index == KeyIndex::packed; }
  // The keys that each of a call's kIndexEntries stands for.
  int keys_of_entry() const { return index == KeyIndex::table ? page : 1; }
  int group() const { return heads / kv_heads; }
  // The (token, head) pairs of a KV head that read the same keys, in a sequence of so many tokens.
  int64_t sharing_rows(int64_t q_len) const { return (is_sparse() ? 1 : q_len) * group(); }
  // What a token takes of a KV head's rows; see SparseArgs.
  int token_rows(int tile_rows) const { return is_sparse() ? static_cast<int>(round_up(group(), tile_rows)) : group(); }
  // Of so many keys that its mask lets through, the most that a query attends to.
  int64_t chosen_of(int64_t keys) const { return is_sparse() ? std::min<int64_t>(keys, top) : keys; }
  int64_t sequences() const { return std::ssize(kv_lens); }
  // In the cache, for one KV head.
  int key_bytes() const { return (head_dim + (v_in_k ? 0 : v_dim)) * size_of(kv_dtype); }
  int64_t tokens() const;
  int64_t longest_query() const;
  int64_t longest_kv() const;
  float softmax_scale(const Call& call) const;
  // A call's kK or kV. Packed keys are one page, and batched ones a page a sequence.
  Tensor as_pages(const Tensor& cache) const;
  // Of a call with no q_starts, and otherwise 0. It refuses tokens that can't be shared equally.
  int tokens_each(const Sizes& sizes) const;
  tw::attention::Mask mask() const { return {later_keys, prefix, overhang, window, chunk}; }

  int heads, kv_heads, head_dim, v_dim;
  KeyIndex index;
  bool new_keys;  // the queries' own keys are not in the cache
  int page;       // unpaged keys count as lying in pages that every tile divides
  DType dtype, kv_dtype, out_dtype, index_dtype;
  int block;                      // of a quantised output: the values that share a scale
  bool pow2;                      // and whether that is a power of two
  int window, later_keys, chunk;  // see Mask
  int top;                        // the length of each query's list of keys; 0 if there are none
  float softcap;
  bool sinks, alibi, prefix, overhang, token_mask, ragged_mask, v_in_k, lse, deterministic;
  int align;         // of q, k and v; out needs only its element's
  int decode_q_len;  // 0 for `attention`
  std::vector<int64_t> q_lens, kv_lens;
};

// These allocate nothing, as a Shape would.
KeyIndex key_index_of(const Problem& problem);
tw::attention::Mask mask_of(const Problem& problem);
tw::attention::TokenMask token_mask_of(const Call& call);
int64_t alibi_stride_of(const Call& call);

// The tokens of the longest sequence in a self-check of sparse attention, where each token is a tile of its own.
constexpr int kSparseSelfCheckTokens = 3;

// The problem with a few short sequences, for a self-check: more than `rows` (token, head) pairs for one KV head where
// the op allows it, more than `keys` keys, ragged edges, an empty sequence and one of a single tile.
Problem self_check_problem(const Problem& problem, const Target& target, int rows, int keys);

}  // namespace tilewright::attention
