#pragma once

#include "ops/gemm/matrix/cost_model.h"
#include "plan/typed_config.h"
#include "templates/gemm/matrix_packed/layout.h"

namespace tilewright::gemm {

// For templates/gemm/matrix_packed/kernel.h.
struct MatrixPackedConfig {
  TW_PARAMETER(tile_m, 8, 16, 32, 64, 128);
  TW_PARAMETER(tile_n, 32, 64, 128, 256);  // rows of weights; in a gated GEMM, half are of b and half of up
  TW_PARAMETER(tile_k, 64, 128, 256, 512);
  TW_PARAMETER(waves_m, 1, 2);
  TW_PARAMETER(waves_n, 1, 2, 4, 8);
  TW_PARAMETER(waves_k, 1, 2, 4);  // these take a part of each K tile, and add up through shared memory
  TW_PARAMETER(stages, 1, 2, 3, 4, 6);
  TW_PARAMETER(blocks_per_unit, 0, 1, 2, 4);  // split-K; see TileShape

  int waves() const { return waves_m * waves_n * waves_k; }
};

// What follows from a config for one shape and target.
struct MatrixPackedLayout : MatrixPackedConfig {
  static constexpr int kMaxAccumulators = 128;

  MatrixPackedLayout(const MatrixPackedConfig& config, const Shape& shape, const Target& target);

  TileShape tile() const { return {tile_m, tile_n / projections, tile_k, stages, may_split_k ? blocks_per_unit : 0}; }
  // One wave's part.
  int wave_rows() const { return tile_m / waves_m; }
  int wave_columns() const { return tile_n / waves_n; }
  int wave_depth() const { return tile_k / waves_k; }

  std::optional<std::string> why_unsupported(const Shape& shape, const Target& target) const;
  BlockCost cost(const Workload& workload, const Target& target) const;

  int projections;
  bool register_staged;  // see BlockCost
  bool may_split_k;
  bool scales_accumulators;  // in FP32 after the MMAs, and not the weights before them
  int span;                  // of K, after which it would scale them
  int slice_steps;           // of 32 along K, that a wave takes at a time
  int threads, shared_bytes;
  int accumulators;  // of a thread
  int registers;     // of a thread; an estimate
  int occupancy;     // blocks on an SM; 0 if it would spill
  int min_blocks;    // for the launch bounds
};

MatrixPackedConfig default_matrix_packed_config(std::span<const Workload> workloads, const DeviceInfo& device);

}  // namespace tilewright::gemm
