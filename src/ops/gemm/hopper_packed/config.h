#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>

#include "ops/gemm/gpu/tiling.h"
#include "plan/typed_config.h"
#include "templates/gemm/hopper_packed/args.h"

namespace tilewright::gemm {

// For templates/gemm/hopper_packed/kernel.h.
struct HopperPackedConfig {
  TW_PARAMETER(tile_m, 8, 16, 32, 48, 64, 96, 128, 160, 192, 256);  // wgmma's N
  TW_PARAMETER(tile_n, 64, 128, 256);
  TW_PARAMETER(tile_k, 64, 128, 256);
  TW_PARAMETER(stages, 2, 3, 4, 5, 6, 8);
  TW_PARAMETER(cluster_n, 1, 2);              // 2 multicasts a
  TW_PARAMETER(blocks_per_unit, 0, 1, 2, 4);  // split-K; see TileShape

  // That of a whole cluster.
  TileShape tile() const {
    // The producer runs on into the next work tile, so a split needn't fill a deep pipeline by itself.
    constexpr int kMaxStagesToFill = 4;
    return {tile_m, tile_n * cluster_n, tile_k, std::min(stages, kMaxStagesToFill), blocks_per_unit, 1, cluster_n};
  }
};

// What follows from a config for one workload. A gated GEMM holds tile_n columns of both b and up, so it has at most
// 128, and fewer stages where those don't fit.
struct HopperPackedLayout : HopperPackedConfig {
  HopperPackedLayout(const HopperPackedConfig& config, const Workload& workload, const Target& target);

  // What the producer warpgroup keeps when there are two consumers.
  int producer_registers() const;
  std::optional<std::string> why_unsupported() const;

  int align;       // of the rows of a
  bool gathers_a;  // its rows are scattered, so the producer's threads load them
  bool weighs_rows;
  tw::gemm::HopperPackedBlockLayout block;  // what the template derives too
};

HopperPackedConfig default_hopper_packed_config(std::span<const Workload> workloads, const DeviceInfo& device);
double estimated_cycles(const HopperPackedLayout& layout, const Workload& workload, const DeviceInfo& device);

}  // namespace tilewright::gemm
