#pragma once

#include <cstdint>
#include <vector>

#include "core/problem.h"
#include "core/target.h"
#include "plan/call.h"
#include "templates/attention/variant.h"

namespace tilewright::attention {

// An `attention` or `decode` problem with every default resolved for a target.
struct Shape {
  Shape(const Problem& problem, const Target& target);

  bool is_decode() const { return decode_q_len != 0; }
  bool quantizes() const { return is_fp8(out_dtype); }
  int group() const { return heads / kv_heads; }
  int64_t sequences() const { return std::ssize(kv_lens); }
  // In the cache, for one KV head.
  int key_bytes() const { return (head_dim + (v_in_k ? 0 : v_dim)) * size_of(kv_dtype); }
  int64_t tokens() const;
  int64_t longest_query() const;
  int64_t longest_kv() const;
  float softmax_scale(const Call& call) const;
  tw::attention::Mask mask() const { return {causal, prefix, window, chunk}; }

  int heads, kv_heads, head_dim, v_dim, page;
  DType dtype, kv_dtype, out_dtype, index_dtype;
  int block;  // of a quantised output: the values that share a scale
  bool pow2;  // and whether that is a power of two
  int window, chunk;
  float softcap;
  bool sinks, alibi, causal, prefix, v_in_k, lse, slots, deterministic;
  int align;         // of q, k and v; out needs only its element's
  int decode_q_len;  // 0 for `attention`
  std::vector<int64_t> q_lens, kv_lens;
};

// The problem with a few short sequences, for a self-check: more than `rows` (token, head) pairs for one KV head where
// the op allows it, more than `keys` keys, ragged edges, an empty sequence and one of a single tile.
Problem self_check_problem(const Problem& problem, const Target& target, int rows, int keys);

}  // namespace tilewright::attention
