#pragma once

#include "templates/arch/cuda/warpgroup.h"
#include "templates/common/tensor_map.h"
#include "templates/gemm/args.h"

// What the host and the hopper tier's GEMM agree on.
namespace tw {

struct HopperGemmArgs {
  TensorMap a, b, second_b;  // [k, rows, groups], in boxes of what one block loads of a tile; unset where gathered
  TensorMap out;             // [n, rows, groups], in boxes of one wave's rows; only with `stores_boxes`
  GemmArgs gemm;             // its tiles are those of a whole cluster
  int clusters;
  bool stores_boxes;
};

// Shared memory, in this order: each stage's panels of a and b, the waves' slots of outputs, each stage's scales,
// barriers.
struct HopperGemmLayout {
  int tile_m, tile_n;
  bool swap;  // b is the left operand, so that few rows of a can be wgmma's narrow side
  int stages;
  int step;           // elements of K in a panel
  int block;          // of the scales, or 0
  int out_slots = 0;  // runs of 16-bit outputs that each wave can leave for TMA to store

  constexpr int left_rows() const { return swap ? tile_n : tile_m; }
  constexpr int right_rows() const { return swap ? tile_m : tile_n; }
  constexpr int groups() const { return left_rows() > kWarpgroupRows ? 2 : 1; }
  // Each warpgroup has this many runs of 64 left rows.
  constexpr int runs_each() const { return left_rows() / groups() / kWarpgroupRows; }

  // A span is a part of a step with scales of its own: one for each row of a, and then b's.
  constexpr int spans() const { return block == 0 ? 0 : max(step / block, 1); }
  // The most columns that share a scale wherever a tile starts: the largest power of two in both sizes.
  constexpr int scale_columns() const { return block == 0 ? tile_n : min(tile_n & -tile_n, block); }
  constexpr int b_scales() const { return tile_n / scale_columns(); }
  constexpr int span_floats() const { return round_up(tile_m + b_scales(), 2); }

  constexpr int stage_bytes() const { return panel_bytes(tile_m + tile_n); }
  constexpr int out_box_columns() const { return min(tile_n & -tile_n, kPanelRowBytes / 2); }
  constexpr int out_offset() const { return stages * stage_bytes(); }
  constexpr int scales_offset() const { return out_offset() + groups() * out_slots * kWarpgroupRows * tile_n * 2; }
  constexpr int ring_offset() const {
    return scales_offset() + stages * spans() * span_floats() * static_cast<int>(sizeof(float));
  }
  constexpr int shared_bytes() const { return ring_offset() + pipeline_barrier_bytes(stages); }
};

}  // namespace tw
