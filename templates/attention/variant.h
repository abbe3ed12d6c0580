#pragma once

#include "templates/common/types.h"

// The masks and score changes of every GPU tier and of the CPU kernel. The float64 reference has its own.
namespace tw::attention {

// Which keys a query sees: always one run of them, and both of its ends rise with the query's position.
struct Mask {
  bool causal;
  bool prefix;  // the queries come after all the keys, instead of being the last of them
  int window;   // counts the query's own key, and limits only the past; 0 for none
  int chunk;    // a query sees only its own aligned chunk; 0 for none

  // Of a sequence's first query.
  constexpr int first_position(int q_len, int kv_len) const { return prefix ? kv_len : kv_len - q_len; }
  // The first key that any query of a sequence sees.
  constexpr int first_seen(int q_len, int kv_len) const { return first_key(first_position(q_len, kv_len)); }

  // Whether a sequence lacks some of its queries' own keys, where positions count. A length of 0 is padding, and so
  // is 1, which vLLM gives every sequence while it captures a graph.
  constexpr bool lacks_keys(int q_len, int kv_len, bool alibi) const {
    return kv_len > 1 && kv_len < q_len && !prefix && (causal || chunk != 0 || alibi);
  }

  constexpr int first_key(int position) const {
    return max(window == 0 ? 0 : position - window + 1, chunk_start(position));
  }

  // May be below first_key, if there is nothing to see.
  constexpr int end_key(int position, int kv_len) const {
    const int end = causal ? min(position + 1, kv_len) : kv_len;
    return chunk == 0 ? end : min(end, chunk_start(position) + chunk);
  }

  constexpr int chunk_start(int position) const { return chunk == 0 ? 0 : max(position, 0) / chunk * chunk; }
};

// How a row turns QK into scores: scale, soft cap, ALiBi and mask. A GPU's lane has it in scalars, and the CPU in
// vectors, which it fills word by word; so every member is an Int or a Float.
//
// `Math` has what differs between them: the features that are on, `kLogE` in the base of the softmax, and functions.
// These methods must inline, to take on their caller's instruction set.
template <class Int, class Float>
struct Variant {
  Int position, first_key, end_key;
  Float scale, cap, slope;

  template <class Math>
  __attribute__((always_inline)) constexpr Float score(Math math, const Float& qk, const Int& key) const {
    Float result = qk * scale;
    if (math.has_softcap) result = cap * Math::tanh(result);
    if (math.has_alibi) result = result - slope * Math::distance(position, key);
    return result;
  }

  template <class Math>
  __attribute__((always_inline)) constexpr Float masked(Math, const Float& score, const Int& key) const {
    return Math::mask_outside(first_key, end_key, key, score);
  }
};
using RowVariant = Variant<int, float>;

// Whether a score is only QK times `scale`.
template <class Math>
constexpr bool is_linear(Math math) {
  return !math.has_softcap && !math.has_alibi;
}

// `args` is a GPU's AttentionArgs, or the CPU's Job.
template <class Math, class Args>
__attribute__((always_inline)) constexpr RowVariant row_variant(Math math, const Args& args, int head, int position,
                                                                int kv_len) {
  RowVariant row{position, args.mask.first_key(position), args.mask.end_key(position, kv_len), 0, 0, 0};
  const float scale = args.softmax_scale * (args.k_scale == nullptr ? 1.0F : *args.k_scale);
  row.scale = math.has_softcap ? scale / args.softcap : scale * Math::kLogE;
  row.cap = args.softcap * Math::kLogE;
  if (math.has_alibi) row.slope = args.alibi[head] * Math::kLogE;
  return row;
}

}  // namespace tw::attention
