#include "ops/gemm/matrix/cost_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/gemm/gpu/partials.h"
#include "ops/gemm/gpu/split_k.h"

namespace tilewright::gemm {
namespace {

// Of a round: `resident` blocks that share an SM from start to end.
double round_cycles(const BlockCost& block, const Workload& workload, const Rates& rates, int64_t k_tiles,
                    int64_t resident) {
  // Each scheduler needs a wave, and a second one to cover the stalls of the first.
  constexpr double kLoneWaveUtilization = 0.85;
  // An SM can take somewhat more than its share of the memory's bandwidth while others idle.
  constexpr double kMaxMemoryShare = 1.15;
  if (resident == 0) return 0;
  const auto blocks = static_cast<double>(resident);
  const double waves = blocks * block.waves;
  const double utilization =
      std::min(waves / kSchedulers, 1.0) * (waves >= 2 * kSchedulers ? 1.0 : kLoneWaveUtilization);
  // Row tiles share b through L2, so each brings only its part from memory.
  const double fresh_bytes = workload.shape.projections() * block.tile.n * block.tile.k *
                             bytes_per_weight(workload.shape) / workload.row_tiles_per_expert(block.tile.m);
  const int in_flight = block.register_staged ? 1 : block.tile.stages - 1;
  const double k_tile =
      std::max({blocks * block.k_tile_cycles / utilization,
                blocks * fresh_bytes / (kMaxMemoryShare * rates.memory_bytes), rates.memory_latency / in_flight});
  const double each_output =
      size_of(workload.shape.out_dtype) / rates.cache_bytes + epilogue_operations(workload.shape) / rates.vector_lanes;
  return 2 * rates.memory_latency + static_cast<double>(k_tiles) * k_tile +
         blocks * block.tile.m * block.tile.n * each_output;
}

}  // namespace

double bytes_per_weight(const Shape& shape) {
  if (!shape.is_packed()) return size_of(shape.dtype);
  const tw::PackedLayout layout = shape.packed_layout();
  return 0.5 + (layout.scale_bytes() + (layout.format.zeros ? 1.0 : 0.0)) / layout.format.group;
}

double busiest_pipe_cycles(std::initializer_list<double> pipes) {
  constexpr double kExposed = 0.25;
  return (1 - kExposed) * std::max(pipes) + kExposed * std::reduce(pipes.begin(), pipes.end());
}

double estimated_cycles(const BlockCost& block, const Workload& workload, const DeviceInfo& device) {
  const Rates& rates = device.target.rates;
  const int compute_units = device.compute_units;
  const Shape& shape = workload.shape;
  const SplitK::Splits splits = SplitK(shape, block.tile, compute_units).splits(workload);
  const auto matrices = static_cast<double>(workload.active_experts);
  const double blocks = matrices * workload.row_tiles_per_expert(block.tile.m) *
                        static_cast<double>(ceil_div(shape.n, block.tile.n) * splits.count);

  // The busiest SM decides, so a last round of few blocks costs as much as a full one.
  const auto blocks_per_sm = static_cast<int64_t>(std::ceil(blocks / compute_units));
  const int resident = std::max(block.occupancy, 1);
  const int64_t k_tiles = ceil_div(splits.length, block.tile.k);
  const int64_t full_rounds = blocks_per_sm / resident;
  double cycles = static_cast<double>(full_rounds) * round_cycles(block, workload, rates, k_tiles, resident) +
                  round_cycles(block, workload, rates, k_tiles, blocks_per_sm % resident);
  constexpr double kSpillFactor = 3;
  if (block.occupancy == 0) cycles *= kSpillFactor;

  // Among configs that all wait for memory, the one with the most to spare wins.
  constexpr double kTieBreak = 0.1;
  const double columns = matrices * static_cast<double>(shape.projections() * shape.n) / compute_units;
  cycles = std::max(cycles, columns * static_cast<double>(shape.k) * bytes_per_weight(shape) / rates.memory_bytes) +
           kTieBreak * cycles;
  const auto rounds = static_cast<double>(ceil_div(blocks_per_sm, resident));
  return cycles + rounds * Partials(workload, block.tile, splits.count)
                               .cycles(block.waves * device.target.wave_size, tw::gemm::partial_loads(false), rates);
}

Workload as_typical(const Workload& workload) {
  if (!workload.shape.deterministic) return workload;
  Workload fixed{.shape = workload.shape, .rows = workload.typical_rows()};
  fixed.shape.m = fixed.rows;
  return fixed;
}

std::pair<bool, double> rank_as_default(std::span<const Workload> workloads, const DeviceInfo& device,
                                        const std::function<BlockCost(const Workload&)>& cost_of) {
  std::pair rank{false, 0.0};
  for (const Workload& workload : workloads) {
    const Workload typical = as_typical(workload);
    const BlockCost block = cost_of(typical);
    rank.first |= !Partials(workload, block.tile, 1).fit();
    rank.second += estimated_cycles(block, typical, device);
  }
  return rank;
}

}  // namespace tilewright::gemm
