#pragma once

#include "templates/arch/cuda/warpgroup.h"
#include "templates/common/tensor_map.h"
#include "templates/gemm/args.h"

// What the host and the hopper tier's GEMM agree on.
namespace tw::gemm {

struct HopperArgs {
  TensorMap a, b, up;  // [k, rows, groups], in boxes of what one block loads of a tile; unset where gathered
  TensorMap out;       // [n, rows, groups], in boxes of one wave's rows; only with `tma_epilogue`
  Args gemm;           // its tiles are those of a whole cluster
  int clusters;
  bool tma_epilogue;
};

// How a block partitions its tile and its shared memory. The members are those of HopperSpec in spec.h.
struct HopperBlockLayout {
  int tile_m, tile_n, tile_k;
  bool swap_ab;
  int stages, epilogue_stages;
  int scale_block;
  int projections;
  bool quantizes;

  // The tile as wgmma sees it. The consumer warpgroups partition its M, in wgmma tiles of 64 rows.
  constexpr int wgmma_m() const { return swap_ab ? tile_n : tile_m; }
  constexpr int wgmma_n() const { return swap_ab ? tile_m : tile_n; }
  constexpr int consumers() const { return wgmma_m() > kWarpgroupRows ? 2 : 1; }
  constexpr int wgmma_tiles() const { return wgmma_m() / consumers() / kWarpgroupRows; }

  // In a K tile. Each has a scale for each row of a, then b's, and then any of up.
  constexpr int scale_blocks() const { return scale_block == 0 ? 0 : max(tile_k / scale_block, 1); }
  // How often in a K tile wgmma's sums are added into FP32: for each scale block, or else once if the operands are FP8.
  constexpr int promotions() const { return max(scale_blocks(), tile_k == kPanelRowBytes ? 1 : 0); }
  // The most columns that share a scale wherever a tile starts: the largest power of two in both sizes.
  constexpr int scale_columns() const { return scale_block == 0 ? tile_n : min(tile_n & -tile_n, scale_block); }
  constexpr int b_scales() const { return tile_n / scale_columns(); }
  constexpr int scales_per_block() const { return round_up(tile_m + projections * b_scales(), 2); }

  constexpr int out_box_columns() const { return min(tile_n & -tile_n, kPanelRowBytes / kSizeOf<fp16>); }

  // What the consumers tell each other: a flag, or with swap each wave's largest magnitude in each row.
  constexpr int exchange_bytes() const {
    return kSizeOf<fp32> * (quantizes && swap_ab ? tile_n / kWaveRows * tile_m : 2);
  }

  // Shared memory:  | stages of a, b and up | each wave's epilogue stages | stages of scales | exchange | mbarriers |
  constexpr int stage_bytes() const { return panel_bytes(tile_m + projections * tile_n); }
  constexpr int out_offset() const { return stages * stage_bytes(); }
  constexpr int scales_offset() const {
    return out_offset() + consumers() * epilogue_stages * kWarpgroupRows * tile_n * kSizeOf<fp16>;
  }
  constexpr int exchange_offset() const {
    return scales_offset() + stages * scale_blocks() * scales_per_block() * kSizeOf<fp32>;
  }
  constexpr int barriers_offset() const { return exchange_offset() + exchange_bytes(); }
  constexpr int consumer_barrier_offset() const { return barriers_offset() + pipeline_barrier_bytes(stages); }
  constexpr int shared_bytes() const { return consumer_barrier_offset() + kSizeOf<uint64>; }
};

}  // namespace tw::gemm
