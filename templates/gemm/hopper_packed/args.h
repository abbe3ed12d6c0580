#pragma once

#include "templates/arch/cuda/warpgroup.h"
#include "templates/common/tensor_map.h"
#include "templates/formats/packed_layout.h"
#include "templates/gemm/args.h"

// What the host and the hopper tier's GEMM for packed weights agree on.
namespace tw::gemm {

// TMA takes a panel's elements as lines that are as wide as the swizzle.
constexpr int kStepLines = kStepBytes / kPanelRowBytes;

// The parts of one projection's panels, in boxes of one K tile of one block.
struct PackedMaps {
  TensorMap elements;       // [a line, lines, panels, experts]
  TensorMap scales, zeros;  // [16 rows of each group, panels, experts]; the second only if the format has them
};

struct HopperPackedArgs {
  TensorMap a;            // [k, rows, experts], in boxes of 128 bytes of K; unset where gathered
  PackedMaps weights[2];  // b, and any up
  Args gemm;              // its tiles are those of a whole cluster
  int clusters;
  bool whole_runs;  // no thread's run of out is misaligned, or crosses the end of its row
};

// How a block partitions its tile and its shared memory. The members are those of HopperPackedSpec in spec.h.
struct HopperPackedBlockLayout {
  int tile_m, tile_n, tile_k;
  int stages;
  Format weights;
  bool promotes;
  int projections;
  bool quantizes;

  // The weights are wgmma's A operand, so the consumer warpgroups partition tile_n, in wgmma tiles of 64 rows.
  constexpr int consumers() const { return tile_n > kWarpgroupRows ? 2 : 1; }
  constexpr int wgmma_tiles() const { return tile_n / consumers() / kWarpgroupRows; }
  constexpr int accumulators() const { return projections * wgmma_tiles(); }
  // The adjacent columns of out that a wave has, and a thread.
  constexpr int wave_columns() const { return wgmma_tiles() * kWaveRows; }
  constexpr int thread_columns() const { return wgmma_tiles() * 2; }

  // The part of K that is dequantised at once, and then multiplied by one group of wgmmas. Narrow wgmmas are short, so
  // more of them share a wait. A K tile has an even number of slices, which take two sets of registers in turn.
  constexpr int slice_k() const {
    if (promotes) return weights.group;
    const bool is_narrow = accumulators() * tile_m <= kWarpgroupRows;
    return is_narrow && tile_k > 2 * kPackedStep ? 2 * kPackedStep : kPackedStep;
  }

  // Of one projection in one stage. A group that is longer than a K tile comes again with each.
  constexpr int panels() const { return tile_n / kPanelRows; }
  constexpr int steps() const { return tile_k / kPackedStep; }
  constexpr int groups() const { return ceil_div(tile_k, weights.group); }
  constexpr int scale_size() const { return PackedLayout{weights, tile_k}.scale_bytes(); }
  constexpr int element_bytes() const { return panels() * steps() * kStepBytes; }
  constexpr int scale_bytes() const { return tile_n * groups() * scale_size(); }
  constexpr int zero_bytes() const { return weights.zeros ? tile_n * groups() : 0; }
  constexpr int weight_bytes() const { return element_bytes() + scale_bytes() + zero_bytes(); }

  // Shared memory:  | stages of a and of the elements | stages of scales and zero points | exchange | mbarriers |
  constexpr int a_bytes() const { return tile_m * tile_k * kSizeOf<fp16>; }
  constexpr int stage_bytes() const { return a_bytes() + projections * element_bytes(); }
  constexpr int scales_offset() const { return stages * stage_bytes(); }
  // TMA writes only at a multiple of a line.
  constexpr int zeros_after() const { return round_up(scale_bytes(), kPanelRowBytes); }
  constexpr int scales_pitch() const { return round_up(zeros_after() + zero_bytes(), kPanelRowBytes); }
  constexpr int exchange_offset() const { return scales_offset() + stages * projections * scales_pitch(); }
  // A flag, or each wave's largest magnitude in each row.
  constexpr int exchange_bytes() const { return kSizeOf<fp32> * (quantizes ? tile_n / wave_columns() * tile_m : 2); }
  constexpr int barriers_offset() const { return exchange_offset() + exchange_bytes(); }
  constexpr int consumer_barrier_offset() const { return barriers_offset() + pipeline_barrier_bytes(stages); }
  constexpr int shared_bytes() const { return consumer_barrier_offset() + kSizeOf<uint64>; }
};

}  // namespace tw::gemm
