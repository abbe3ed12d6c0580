// The cost model of the hopper tier's GEMM for packed weights, and the default config that it chooses.
#include <algorithm>
#include <limits>
#include <vector>

#include "ops/gemm/gpu/partials.h"
#include "ops/gemm/hopper/persistent_cost.h"
#include "ops/gemm/hopper_packed/config.h"

namespace tilewright::gemm {
namespace {

// One lane's instructions for each weight, as counted in the disassembly.
double operations_per_weight(const tw::gemm::HopperPackedBlockLayout& block) {
  // For the descriptor of a wgmma's eight weights, which all accumulators share.
  constexpr double kDescriptor = 0.5;
  const double element = block.weights.element == tw::Element::int4 ? 1.9 : 2.4;
  // Each of a row's four lanes decodes its scale.
  const double scale = block.weights.scale_type == tw::ScaleType::half ? 8 : 14;
  const double promoting = block.promotes ? block.tile_m : 0;
  return element + (scale + promoting) / block.weights.group + kDescriptor / block.accumulators();
}

// Of one iteration of the main loop.
double k_tile_cycles(const HopperPackedLayout& layout, const Rates& rates, double cache_bytes) {
  // A narrower wgmma is no shorter, since it waits for its A registers.
  constexpr int kMinWgmmaColumns = 32;
  // Of each thread, to wait for a stage, find it and release it.
  constexpr double kStageOperations = 40;
  constexpr double kWgmmaLatency = 100;
  // Dequantising and multiplying overlap, but for this much of the shorter one.
  constexpr double kExposed = 0.25;
  const auto& block = layout.block;
  const double weights = block.projections * layout.tile_n * layout.tile_k;
  const double multiplying = weights * std::max(layout.tile_m, kMinWgmmaColumns) / rates.wgmma;
  const double dequantizing =
      (weights * operations_per_weight(block) + kStageOperations * block.consumers() * tw::kWarpgroupThreads) /
      rates.vector_lanes;
  const double overlapped = std::max(multiplying, dequantizing) + kExposed * std::min(multiplying, dequantizing);
  // While a wave stalls, its scheduler has only the other consumer's to turn to. To promote, it waits for each slice.
  const double waiting = block.promotes ? kWgmmaLatency * layout.tile_k / block.slice_k() : 0;
  const double consuming = std::max(overlapped, (multiplying + dequantizing) / block.consumers() + waiting);
  const double loaded =
      block.a_bytes() / static_cast<double>(layout.cluster_n) + block.projections * block.weight_bytes();
  // Scattered rows come from L2, for this many stages at a time.
  const int in_flight = (layout.stages + 1) / 2;
  return std::max({consuming, loaded / cache_bytes, layout.gathers_a ? rates.cache_latency / in_flight : 0});
}

double epilogue_cycles(const HopperPackedLayout& layout, const Shape& shape, const Rates& rates) {
  const double storing = size_of(shape.out_dtype) / rates.cache_bytes;
  return layout.tile_m * layout.tile_n * (storing + epilogue_operations(shape) / rates.vector_lanes);
}

HopperPackedConfig deepest(HopperPackedConfig config, const Workload& workload, const Target& target) {
  for (const int stages : {8, 6, 5, 4, 3, 2}) {
    config.stages = stages;
    if (HopperPackedLayout(config, workload, target).block.shared_bytes() <= target.shared_bytes) break;
  }
  return config;
}

// Up to twice the typical rows, since an expert may get more. Up to 16 rows always share a tile, so that the weights
// are read once.
std::vector<int> candidate_heights(const Workload& workload) {
  const bool is_tiny = !workload.shape.deterministic && workload.rows <= tw::kSwizzleRows;
  if (is_tiny) return {tw::kSwizzleRows};
  const int64_t rows = workload.typical_rows();
  std::vector<int> heights;
  for (const int tile_m : {16, 32, 48, 64, 96, 128, 160, 192, 256}) {
    if (heights.empty() || heights.back() < 2 * rows) heights.push_back(tile_m);
  }
  return heights;
}

// The configs that may be the default, valid or not. They are sized for the last GEMM; a gated one before it takes what
// fits of them.
std::vector<HopperPackedConfig> candidates(std::span<const Workload> workloads, const Target& target) {
  const Workload& workload = workloads.back();
  std::vector<HopperPackedConfig> configs;
  for (const int tile_m : candidate_heights(workload)) {
    for (const int tile_n : {64, 128, 256}) {
      for (const int tile_k : {256, 128, 64}) {
        // A group that spans K tiles has its scales read for each, which matters where the time is memory's.
        if (tile_m <= tw::kWarpgroupRows && tile_k < tw::kMaxPackedGroup) continue;
        HopperPackedConfig config =
            deepest({.tile_m = tile_m, .tile_n = tile_n, .tile_k = tile_k, .cluster_n = 1}, workload, target);
        configs.push_back(config);
        if (tile_m > tw::kWarpgroupRows) configs.emplace_back(config).cluster_n = 2;
        // A larger tile's partial accumulators would cost more than a smaller tile does, and take its last registers.
        constexpr int kMaxSplitOutputs = 128 * 128;
        if (!workload.may_split_k() || tile_m * tile_n > kMaxSplitOutputs) continue;
        for (const int blocks_per_unit : {1, 2, 4}) configs.emplace_back(config).blocks_per_unit = blocks_per_unit;
      }
    }
  }
  return configs;
}

// Infinite for a config that can't be the default.
double default_cycles(const HopperPackedConfig& config, std::span<const Workload> workloads, const DeviceInfo& device) {
  double cycles = 0;
  for (const Workload& workload : workloads) {
    const HopperPackedLayout layout(config, workload, device.target);
    if (layout.block.shared_bytes() > device.target.shared_bytes || layout.why_unsupported() ||
        !Partials(workload, layout.tile(), 1).fit()) {
      return std::numeric_limits<double>::infinity();
    }
    cycles += estimated_cycles(layout, workload, device);
  }
  return cycles;
}

}  // namespace

double estimated_cycles(const HopperPackedLayout& layout, const Workload& workload, const DeviceInfo& device) {
  const Rates& rates = device.target.rates;
  const PersistentCost cost(workload, layout.tile(), workload.row_tiles_per_expert(layout.tile_m), device);
  const double tile_cycles =
      static_cast<double>(cost.k_tiles(layout.tile_k)) * k_tile_cycles(layout, rates, cost.cache_bytes()) +
      epilogue_cycles(layout, workload.shape, rates);
  // What counts is how far ahead the loads are, here in the shortest K tiles.
  constexpr int kMinTileK = 64;
  const int stages = (layout.stages - 1) * layout.tile_k / kMinTileK + 1;
  return cost.cycles(tile_cycles, layout.block.consumers()) * short_pipeline_factor(stages);
}

HopperPackedConfig default_hopper_packed_config(std::span<const Workload> workloads, const DeviceInfo& device) {
  return std::ranges::min(candidates(workloads, device.target), {},
                          [&](const HopperPackedConfig& config) { return default_cycles(config, workloads, device); });
}

}  // namespace tilewright::gemm
