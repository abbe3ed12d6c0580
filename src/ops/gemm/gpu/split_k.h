#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/gemm/gpu/tiling.h"

namespace tilewright::gemm {

// Cuts K into parts when a product has too few tiles to fill the card. It decides at each launch, so one config suits
// neighbouring shapes, and both of MoE's products.
class SplitRule {
 public:
  struct Cut {
    int count;
    int length;  // of each part but the last
  };

  // `blocks_per_unit`: the most blocks for each compute unit that splitting may make. Zero never splits.
  static ParameterSpec parameter();
  // Zero if the params have none, and in deterministic mode.
  static int blocks_per_unit(const Shape& shape, const Params& params);

  SplitRule(const Shape& shape, GpuTiling::Tile tile, int blocks_per_unit, int compute_units);

  Cut cut(const Workload& workload) const;
  // Enough for the partial sums of `bound`, and of the same product with fewer rows.
  size_t workspace_bytes(const Workload& bound) const;
  // Of one product's partial sums.
  static int64_t row_bytes(int64_t columns) { return round_up(columns, tw::kAddSplitsRun) * size_of(DType::fp32); }
  // A shorter part would never fill the pipeline.
  int min_length() const { return min_length_; }

 private:
  GpuTiling::Tile tile_;
  int64_t max_blocks_;
  int granule_, min_length_;
};

// For the cost models: what it takes to write the partial sums of so many parts, and to add them in another launch.
double adding_cycles(const Workload& workload, int parts, const DeviceInfo& device);

}  // namespace tilewright::gemm
