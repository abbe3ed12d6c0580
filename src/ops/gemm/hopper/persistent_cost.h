#pragma once

#include <cstdint>

#include "ops/gemm/gpu/split_k.h"

namespace tilewright::gemm {

// The part of a cost model that follows from templates/gemm/hopper/persistent_kernel.h: rounds of work tiles over the
// SMs, beside the weights' way from memory.
class PersistentCost {
 public:
  // `row_tiles` is the number that each matrix of weights meets, on average.
  PersistentCost(const Workload& workload, const TileShape& tile, double row_tiles, const DeviceInfo& device);

  // What L2 gives a block in a cycle.
  double cache_bytes() const;
  int64_t k_tiles(int tile_k) const { return ceil_div(splits_.length, tile_k); }
  // Of the launch, if a work tile takes a block of `consumers` that long.
  double cycles(double tile_cycles, int consumers) const;

 private:
  // The fraction of the SMs that have work.
  double busy() const;

  const Workload& workload_;
  TileShape tile_;
  const DeviceInfo& device_;
  SplitK::Splits splits_;
  double matrices_, blocks_;
};

// A short pipeline leaves some of memory's latency exposed.
inline double short_pipeline_factor(int stages) { return 1 + 1.0 / (stages * stages); }

}  // namespace tilewright::gemm
