// The hopper tier's cost model, and the default config that it chooses.
#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "ops/gemm/gpu/partials.h"
#include "ops/gemm/hopper/config.h"
#include "ops/gemm/hopper/persistent_cost.h"

namespace tilewright::gemm {
namespace {

// Of the producer waves, if TMA can't load an operand.
double producer_cycles(const HopperLayout& layout, const Rates& rates) {
  if (layout.gathers_b) {
    // Both operands must be converted or aligned, and each wave fills a stage of its own.
    const int rows = layout.tile_m + layout.block.projections * layout.tile_n;
    // It copies this many rows at a time through registers, so each copy waits for the one before.
    constexpr double kRowsAtOnce = 4;
    return (rows / kRowsAtOnce + 1) * rates.memory_latency / std::min(layout.stages, tw::kWarpgroupWaves);
  }
  // Scattered rows come from L2, for this many stages at a time.
  const int in_flight = (layout.stages + 1) / 2;
  return layout.gathers_a ? rates.cache_latency / in_flight : 0;
}

// Of one iteration of the main loop.
double k_tile_cycles(const HopperLayout& layout, const Rates& rates, double cache_bytes) {
  constexpr double kWgmmaLatency = 100;
  // A K tile is 64 values of 16 bits, or twice as many of FP8 at twice the rate.
  constexpr double kDepth = tw::kPanelRowBytes / 2.0;
  const auto& block = layout.block;
  const double wgmma_n = block.wgmma_n();
  // A narrow wgmma waits for its operands.
  const double wgmma = std::max(tw::kWarpgroupRows * wgmma_n * kDepth / rates.wgmma,
                                tw::panel_bytes(tw::kWarpgroupRows + block.wgmma_n()) / rates.shared_bytes);
  const int accumulators = block.projections * block.wgmma_tiles();
  const double tensor_cores = block.consumers() * accumulators * wgmma;
  // With FP8, a consumer waits for each wgmma and then promotes its result, which only a second consumer can hide.
  const double one_consumer = accumulators * (wgmma + block.promotions() * (kWgmmaLatency + wgmma_n));
  const double loaded =
      tw::panel_bytes(layout.tile_m / layout.cluster_n + block.projections * layout.tile_n / layout.cluster_m);
  return std::max({tensor_cores, one_consumer, loaded / cache_bytes, producer_cycles(layout, rates)});
}

double epilogue_cycles(const HopperLayout& layout, const Shape& shape, const Rates& rates) {
  constexpr double kOutputBytes = 2;
  const double by_tma = static_cast<double>(layout.out_slots) / std::max(layout.block.wgmma_tiles(), 1);
  const double storing = kOutputBytes * (by_tma / rates.shared_bytes + (1 - by_tma) / rates.cache_bytes);
  return layout.tile_m * layout.tile_n * (storing + epilogue_operations(shape) / rates.vector_lanes);
}

// Has epilogue stages for all of its outputs if they leave the main loop enough, and then the deepest pipeline that
// fits.
HopperConfig deepest(const Workload& workload, int tile_m, int tile_n, bool swap, const Target& target) {
  constexpr int kMinStagesWithTmaEpilogue = 3;
  HopperConfig config{.tile_m = tile_m,
                      .tile_n = tile_n,
                      .swap = swap,
                      .stages = kMinStagesWithTmaEpilogue,
                      .cluster_m = 1,
                      .cluster_n = 1};
  const auto fits = [&] {
    const HopperLayout layout(config, workload, target);
    return layout.stages == config.stages && layout.block.shared_bytes() <= target.shared_bytes;
  };
  if (const HopperLayout layout(config, workload, target); layout.allows_tma_epilogue) {
    config.out_slots = layout.block.wgmma_tiles();
  }
  if (!fits()) config.out_slots = 0;
  for (const int stages : {8, 6, 5, 4, 3, 2}) {
    config.stages = stages;
    if (fits()) break;
  }
  return config;
}

// The configs that may be the default, valid or not. They are sized for the last GEMM; a gated one before it takes what
// fits of them.
std::vector<HopperConfig> candidates(std::span<const Workload> workloads, const Target& target) {
  const Workload& workload = workloads.back();
  std::vector<HopperConfig> configs;
  const auto add = [&](int tile_m, int tile_n, bool swap = false) -> HopperConfig& {
    return configs.emplace_back(deepest(workload, tile_m, tile_n, swap, target));
  };
  if (const int64_t rows = workload.typical_rows(); rows <= tw::kWarpgroupRows) {
    // One tile of rows, so that the weights are read once. An expert may have more rows than the mean, and with no
    // scales in the main loop, room for 16 costs next to nothing.
    const bool roomy = workload.shape.b_format.scales_whole_rows() && workload.rows > tw::kSwizzleRows;
    const auto tile_m =
        static_cast<int>(std::max<int64_t>(next_power_of_two(rows), roomy ? tw::kWaveRows : tw::kSwizzleRows));
    const int blocks_per_unit = workload.shape.deterministic ? 0 : 1;
    for (const int tile_n : {64, 128})
      add(tile_m, tile_n, tile_m < tw::kWarpgroupRows).blocks_per_unit = blocks_per_unit;
    // Two projections are too much work for the one consumer that 64 rows would have without swap.
    if (workloads.front().shape.act && tile_m == tw::kWarpgroupRows)
      add(tile_m, 128, true).blocks_per_unit = blocks_per_unit;
    return configs;
  }
  for (const int tile_m : {64, 128, 256}) {
    for (int tile_n = 64; tile_n <= tw::kMaxWgmmaColumns; tile_n += 16) {
      add(tile_m, tile_n);
      add(tile_m, tile_n).cluster_m = 2;
      add(tile_m, tile_n).cluster_n = 2;
    }
  }
  // A narrow N has too few tiles to fill the card, unless K is split. No deterministic workload gets this far.
  for (const auto& [tile_m, tile_n] : {std::pair{64, 64}, {64, 128}, {128, 128}})
    add(tile_m, tile_n).blocks_per_unit = 1;
  return configs;
}

// Infinite for a config that can't be the default.
double default_cycles(const HopperConfig& config, std::span<const Workload> workloads, const DeviceInfo& device) {
  constexpr double kNever = std::numeric_limits<double>::infinity();
  // A narrower candidate stands for it.
  if (HopperLayout(config, workloads.back(), device.target).tile_n != config.tile_n) return kNever;
  double cycles = 0;
  for (const Workload& workload : workloads) {
    const HopperLayout layout(config, workload, device.target);
    if (layout.why_unsupported() || !Partials(workload, layout.tile(), 1).fit()) return kNever;
    cycles += estimated_cycles(layout, workload, device);
  }
  return cycles;
}

}  // namespace

double estimated_cycles(const HopperLayout& layout, const Workload& workload, const DeviceInfo& device) {
  const Rates& rates = device.target.rates;
  const TileShape tile = layout.tile();
  const PersistentCost cost(workload, tile, static_cast<double>(ceil_div(workload.typical_rows(), tile.m)), device);
  const double tile_cycles =
      static_cast<double>(cost.k_tiles(layout.block.tile_k)) * k_tile_cycles(layout, rates, cost.cache_bytes()) +
      epilogue_cycles(layout, workload.shape, rates);
  return cost.cycles(tile_cycles, layout.block.consumers());
}

HopperConfig default_hopper_config(std::span<const Workload> workloads, const DeviceInfo& device) {
  return std::ranges::min(candidates(workloads, device.target), {},
                          [&](const HopperConfig& config) { return default_cycles(config, workloads, device); });
}

}  // namespace tilewright::gemm
