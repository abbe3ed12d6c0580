#pragma once

#include "templates/common/types.h"

// The masks and score changes of every GPU tier and of the CPU kernel. The float64 reference has its own.
namespace tw::attention {

// Which keys a query sees: always one run of them, and both of its ends rise with the query's position.
struct Mask {
  static constexpr int kAllLaterKeys = 1 << 30;

  int later_keys;  // that a query sees after its own; 0 is the causal mask
  bool prefix;     // the queries come after all the keys, instead of being the last of them
  bool overhang;   // the queries may outnumber the keys, and then the first have negative positions
  int window;      // counts the query's own key, and limits only the past; 0 for none
  int chunk;       // a query sees only its own aligned chunk; 0 for none

  // Of a sequence's first query.
  constexpr int first_position(int q_len, int kv_len) const { return prefix ? kv_len : kv_len - q_len; }
  // The first key that any query of a sequence sees.
  constexpr int first_seen(int q_len, int kv_len) const { return first_key(first_position(q_len, kv_len)); }

  // Whether a sequence lacks some of its queries' own keys, where positions count. A length of 0 is padding, and so
  // is 1, which vLLM gives every sequence while it captures a graph.
  constexpr bool lacks_keys(int q_len, int kv_len, bool has_alibi_or_token_mask) const {
    const bool positions_count = later_keys != kAllLaterKeys || window != 0 || chunk != 0 || has_alibi_or_token_mask;
    return kv_len > 1 && kv_len < q_len && !prefix && !overhang && positions_count;
  }

  constexpr int first_key(int position) const {
    return max(window == 0 ? 0 : position - window + 1, chunk_start(position));
  }

  // May be below first_key, if there is nothing to see.
  constexpr int end_key(int position, int kv_len) const {
    const int end = min(position + 1, kv_len - later_keys) + later_keys;
    return chunk == 0 ? end : min(end, chunk_start(position) + chunk);
  }

  constexpr int chunk_start(int position) const { return chunk == 0 ? 0 : max(position, 0) / chunk * chunk; }
};

// Which of a sequence's new tokens see which, by the caller's flags.
struct TokenFlags {
  const uint8* flags = nullptr;  // null if the caller's are too few, which hides every new token
  int64 row_stride = 0;

  constexpr bool hides(int token, int other) const {
    return flags == nullptr || flags[token * row_stride + other] == 0;
  }
};

// A caller's mask over the new tokens of a batch, as for a tree of drafts. It hides keys within a Mask's run.
struct TokenMask {
  const uint8* flags;
  const int* starts;  // of each sequence's matrix, whose last columns count; null if the batch's tokens have a row each
  int64 token_stride;
  int entries;  // in a token's row, or in all the matrices

  // Of a sequence that has tokens.
  constexpr TokenFlags of(int sequence, int first_token, int q_len) const {
    if (starts == nullptr)
      return q_len <= entries ? TokenFlags{flags + first_token * token_stride, token_stride} : TokenFlags{};
    const int first = starts[sequence], end = starts[sequence + 1];
    if (first < 0 || end < first || end > entries) return {};
    const int width = (end - first) / q_len;
    return width >= q_len && width * q_len == end - first ? TokenFlags{flags + first + width - q_len, width}
                                                          : TokenFlags{};
  }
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
__attribute__((always_inline)) constexpr RowVariant row_variant(Math math, const Args& args, int sequence, int head,
                                                                int position, int kv_len) {
  RowVariant row{position, args.mask.first_key(position), args.mask.end_key(position, kv_len), 0, 0, 0};
  const float scale = args.softmax_scale * (args.k_scale == nullptr ? 1.0F : *args.k_scale);
  row.scale = math.has_softcap ? scale / args.softcap : scale * Math::kLogE;
  row.cap = args.softcap * Math::kLogE;
  if (math.has_alibi) row.slope = args.alibi[sequence * args.alibi_stride + head] * Math::kLogE;
  return row;
}

}  // namespace tw::attention
