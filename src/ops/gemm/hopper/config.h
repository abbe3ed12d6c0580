#pragma once

#include <optional>
#include <string>

#include "ops/gemm/gpu/tiling.h"
#include "templates/gemm/hopper/args.h"

namespace tilewright::gemm {

// How the operands of a product get into shared memory on the hopper tier.
struct HopperOperands {
  explicit HopperOperands(const Workload& workload);

  bool gathers() const { return gathers_a || gathers_b; }
  // What the copying warpgroup keeps when there are two that compute.
  int copy_registers() const { return gathers() ? 72 : 40; }

  DType type;                 // as wgmma takes them
  bool gathers_a, gathers_b;  // by threads, since TMA can't
};

// A config of the hopper tier's GEMM.
struct HopperLayout : tw::HopperGemmLayout {
  // Has slots for all of its outputs, and then `stages` as deep as shared memory allows.
  static HopperLayout deepest(const Workload& workload, int tile_m, int tile_n, const Target& target);
  static HopperLayout from(const Workload& workload, const Params& params);
  static std::vector<ParameterSpec> parameters();
  static GpuTiling::Tile cluster_tile(const Params& params);

  Params params() const;
  GpuTiling::Tile cluster_tile() const;
  int cluster_blocks() const { return cluster_m * cluster_n; }
  bool can_store_boxes(const Workload& workload) const;
  std::optional<std::string> why_unsupported(const Workload& workload) const;

  int cluster_m = 1, cluster_n = 1;
  int blocks_per_unit = 0;
};

}  // namespace tilewright::gemm
