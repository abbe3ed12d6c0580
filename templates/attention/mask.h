#pragma once

#include "templates/common/types.h"

namespace tw {

// Which keys a query sees: always one run of them, and both of its ends rise with the query's position. The host
// includes this too.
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

}  // namespace tw
