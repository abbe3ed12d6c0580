#pragma once

#include "templates/common/tile_layout.h"
#include "templates/common/types.h"

namespace tw::attention {

// How a block of the matrix tier partitions its work and its shared memory. The host includes this too.
//
//   | stages of K | stages of V | the rest of Q | partial S |    and at the end, in their place, the key waves'
//   exchange
struct MatrixLayout {
  int head_dim, v_dim;
  bool v_in_k;
  int tile_rows, tile_keys, stages;
  int waves_rows, waves_keys, waves_v;
  int wave_size, depth_bytes, strip_bytes;  // of the target's Mma
  int element_bytes;                        // of the cache in shared memory: 1 if FP8 is upcast only as it is used
  int held_depths;                          // of a wave's `depths_each`, those whose queries stay in registers

  constexpr int waves() const { return waves_rows * waves_keys * waves_v; }
  constexpr int threads() const { return waves() * wave_size; }
  constexpr int rows_each() const { return tile_rows / waves_rows; }
  constexpr int keys_each() const { return tile_keys / waves_keys; }

  // A row of K is cut into depths, and a row of V into strips. Each is one load of Mma. The V waves take them in turn.
  constexpr int depths() const { return ceil_div(head_dim * element_bytes, depth_bytes); }
  constexpr int strips() const { return ceil_div(v_dim * element_bytes, strip_bytes); }
  constexpr int depths_each() const { return ceil_div(depths(), waves_v); }
  constexpr int strips_each() const { return ceil_div(strips(), waves_v); }
  constexpr int columns_each() const { return strips_each() * strip_bytes / element_bytes; }

  constexpr int k_row_bytes() const { return max(depths() * depth_bytes, v_in_k ? strips() * strip_bytes : 0); }
  constexpr int v_row_bytes() const { return v_in_k ? k_row_bytes() : strips() * strip_bytes; }
  constexpr int k_bytes() const { return tile_keys * tile_pitch(k_row_bytes()); }
  constexpr int v_bytes() const { return v_in_k ? 0 : tile_keys * tile_pitch(v_row_bytes()); }

  // Of one wave.
  constexpr int query_bytes_per_depth() const { return rows_each() * depth_bytes * 2 / element_bytes; }
  constexpr int shared_q_bytes_each() const { return (depths_each() - held_depths) * query_bytes_per_depth(); }
  constexpr int score_bytes_each() const { return waves_v == 1 ? 0 : rows_each() * keys_each() * kFloatBytes; }
  // A wave hands over its O, and for each row the state of the softmax in each of the four lanes that share it.
  constexpr int exchange_bytes_each() const { return rows_each() * (columns_each() + 2 * 4) * kFloatBytes; }

  constexpr int shared_q_start() const { return stages * (k_bytes() + v_bytes()); }
  constexpr int scores_start() const { return shared_q_start() + waves() * shared_q_bytes_each(); }
  constexpr int shared_bytes() const {
    return max(scores_start() + waves() * score_bytes_each(),
               (waves_keys - 1) * waves_rows * waves_v * exchange_bytes_each());
  }

  // Eight threads to a row copy whole cache lines, and leave each thread few addresses to work out.
  constexpr int row_threads() const {
    return max(max(k_row_bytes(), v_row_bytes()) > 4 * kChunkBytes ? 8 : 4, threads() / tile_keys);
  }
  constexpr int copy_passes() const { return tile_keys * row_threads() / threads(); }

  static constexpr int kFloatBytes = 4;
};

}  // namespace tw::attention
