#include "ops/gemm/hopper/persistent_cost.h"

#include <algorithm>
#include <cmath>

#include "ops/gemm/gpu/partials.h"
#include "ops/gemm/matrices.h"
#include "templates/arch/cuda/warpgroup.h"

namespace tilewright::gemm {

PersistentCost::PersistentCost(const Workload& workload, const TileShape& tile, double row_tiles,
                               const DeviceInfo& device)
    : workload_(workload),
      tile_(tile),
      device_(device),
      splits_(SplitK(workload.shape, tile, device.compute_units).splits(workload)),
      matrices_(workload.shape.deterministic ? 1 : static_cast<double>(workload.active_experts)),
      blocks_(matrices_ * row_tiles * static_cast<double>(ceil_div(workload.shape.n, tile.n)) * splits_.count *
              tile.cluster_m * tile.cluster_n) {}

double PersistentCost::busy() const { return std::min(blocks_ / device_.compute_units, 1.0); }

double PersistentCost::cache_bytes() const {
  // L2 serves an SM faster while others are idle.
  constexpr double kMaxCacheShare = 2;
  return device_.target.rates.cache_bytes * std::min(1 / busy(), kMaxCacheShare);
}

double PersistentCost::cycles(double tile_cycles, int consumers) const {
  constexpr double kClusterCycles = 500;
  // An SM keeps only so many bytes in flight, so memory is saturated only when this fraction of them is busy.
  constexpr double kSaturatingFraction = 0.75;
  // Computing and streaming overlap, but for this much of the shorter one.
  constexpr double kExposed = 0.125;
  const Rates& rates = device_.target.rates;
  const Shape& shape = workload_.shape;
  const double streaming = matrices_ * shape.projections() * weight_bytes(shape) /
                           (rates.memory_bytes * device_.compute_units * std::min(busy() / kSaturatingFraction, 1.0));
  const double rounds = std::ceil(blocks_ / device_.compute_units);
  const double partials = Partials(workload_, tile_, splits_.count)
                              .cycles(consumers * tw::kWarpgroupThreads, tw::gemm::partial_loads(true), rates);
  const double computing = rounds * (tile_cycles + partials) - partials;
  // A persistent block fills its pipeline only once, and nothing overlaps its last partial accumulators.
  return 2 * rates.memory_latency + std::max(computing, streaming) + kExposed * std::min(computing, streaming) +
         partials + (tile_.cluster_m * tile_.cluster_n > 1 ? kClusterCycles : 0);
}

}  // namespace tilewright::gemm
