#pragma once

#include "templates/arch/cuda/warpgroup.h"
#include "templates/attention/args.h"
#include "templates/common/tensor_map.h"

// What the host and the hopper tier's attention agree on.
namespace tw {

struct HopperAttentionArgs {
  TensorMap k, v;  // [values, kv_heads, page, pages], in boxes of one panel of `box_keys` keys
  AttentionArgs attention;
  int box_keys;  // divides the page and the tile; with 0 there are no maps, and all keys are gathered
  int work_items, blocks;
};

// What a warpgroup does while its own products run.
enum Overlap : int {
  kNoOverlap,
  kOverlapSoftmax,  // the softmax of one tile, during the product with the previous tile's values
  kOverlapInTurns   // the same, and two warpgroups take turns to start their products
};

// Shared memory, in this order: queries, slots of keys, slots of values, the mailbox, barriers.
struct HopperAttentionLayout {
  static constexpr int kPanelColumns = kPanelRowBytes / 2;

  int head_dim, v_dim;
  bool v_in_k;
  int tile_rows, tile_keys, stages;

  constexpr int row_groups() const { return tile_rows / kWarpgroupRows; }
  // Wide sums don't fit one warpgroup's registers, so a second one takes half of the columns.
  constexpr int column_groups() const { return ceil_div(v_dim, kMaxWgmmaColumns); }
  constexpr int groups() const { return row_groups() * column_groups(); }
  constexpr int group_panels() const { return ceil_div(v_dim, column_groups() * kPanelColumns); }

  constexpr int q_panels() const { return ceil_div(head_dim, kPanelColumns); }
  constexpr int v_panels() const { return column_groups() * group_panels(); }
  constexpr int k_panels() const { return v_in_k ? max(q_panels(), v_panels()) : q_panels(); }
  constexpr int k_bytes() const { return k_panels() * panel_bytes(tile_keys); }
  constexpr int v_bytes() const { return v_in_k ? 0 : v_panels() * panel_bytes(tile_keys); }
  // A tile's softmax weights, and two floats for each thread.
  constexpr int mailbox_bytes() const {
    return column_groups() > 1 ? kWarpgroupRows * tile_keys * 2 + kWarpgroupThreads * 8 : 0;
  }

  constexpr int k_offset() const { return q_panels() * panel_bytes(tile_rows); }
  constexpr int v_offset() const { return k_offset() + stages * k_bytes(); }
  constexpr int mailbox_offset() const { return v_offset() + stages * v_bytes(); }
  constexpr int k_ring_offset() const { return mailbox_offset() + mailbox_bytes(); }
  constexpr int v_ring_offset() const { return k_ring_offset() + pipeline_barrier_bytes(stages); }
  constexpr int q_ring_offset() const { return v_ring_offset() + pipeline_barrier_bytes(stages); }
  // For the mailbox or for taking turns, which no kernel has both of.
  constexpr int group_ring_offset() const { return q_ring_offset() + pipeline_barrier_bytes(1); }
  constexpr int shared_bytes() const { return group_ring_offset() + pipeline_barrier_bytes(1); }
};

}  // namespace tw
