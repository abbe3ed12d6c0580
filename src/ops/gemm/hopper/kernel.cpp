#include <algorithm>
#include <limits>

#include "ops/common/gather_cost.h"
#include "ops/gemm/gpu/latencies.h"
#include "ops/gemm/gpu/split_k.h"
#include "ops/gemm/hopper/config.h"
#include "ops/gemm/hopper/launch.h"

namespace tilewright::gemm {
namespace {

// Of the producer waves, if TMA can't load an operand. Each fills a stage of its own.
double gathering_cycles(const HopperLayout& layout, const Workload& workload) {
  const HopperOperands operands(workload);
  if (!operands.gathers()) return 0;
  const int rows = (operands.gathers_a ? layout.tile_m : 0) + (operands.gathers_b ? layout.tile_n : 0);
  // Activations are in L2. Weights are gathered only where they must be converted or aligned.
  const double latency = operands.gathers_b ? kMemoryLatency : kCacheLatency;
  return gather_cycles(rows, 1, !operands.gathers_b, latency) / std::min(layout.stages, tw::kWarpgroupWaves);
}

double step_cycles(const HopperLayout& layout, const Workload& workload, const Rates& rates, double busy_share) {
  constexpr double kLatency = 100;
  const double right = layout.right_rows();
  // A step is 64 values of 16 bits, or twice as many of FP8 at twice the rate. A narrow wgmma waits for its operands.
  constexpr double kDepth = tw::kPanelRowBytes / 2.0;
  const double each = std::max(tw::kWarpgroupRows * right * kDepth / rates.wgmma,
                               tw::panel_bytes(tw::kWarpgroupRows + layout.right_rows()) / rates.shared_bytes);
  const double multiplying = layout.groups() * layout.runs_each() * each;
  // With scales, a warpgroup waits for each product and then adds it, which only a second warpgroup can hide.
  const double one_group = layout.runs_each() * (each + layout.spans() * (kLatency + right));
  // L2 serves a compute unit faster while others are idle.
  const double bytes_per_cycle = rates.cache_bytes * std::min(1 / busy_share, 2.0);
  const double loaded = tw::panel_bytes(layout.tile_m / layout.cluster_n + layout.tile_n / layout.cluster_m);
  return std::max({multiplying, one_group, loaded / bytes_per_cycle, gathering_cycles(layout, workload)});
}

double store_cycles(const HopperLayout& layout, const Rates& rates) {
  constexpr double kOutputBytes = 2;
  const double slotted = static_cast<double>(layout.out_slots) / std::max(layout.runs_each(), 1);
  return layout.tile_m * layout.tile_n * kOutputBytes *
         (slotted / rates.shared_bytes + (1 - slotted) / rates.cache_bytes);
}

double estimated_cycles(const HopperLayout& layout, const Workload& workload, const DeviceInfo& device) {
  constexpr double kClusterCycles = 500;
  const Rates& rates = device.target.rates;
  const int compute_units = device.compute_units;
  const Shape& shape = workload.shape;
  const GpuTiling::Tile tile = layout.cluster_tile();
  const int64_t experts = shape.deterministic ? 1 : workload.active_experts;
  const SplitRule::Cut cut = SplitRule(shape, tile, layout.blocks_per_unit, compute_units).cut(workload);
  const int64_t blocks = experts * workload.products * ceil_div(workload.typical_rows(), tile.rows) *
                         ceil_div(shape.n, tile.columns) * cut.count * layout.cluster_blocks();
  const double busy_share = std::min(static_cast<double>(blocks) / compute_units, 1.0);
  const double tile_cycles =
      static_cast<double>(ceil_div(cut.length, layout.step)) * step_cycles(layout, workload, rates, busy_share) +
      store_cycles(layout, rates);
  const double weight_bytes = static_cast<double>(experts * workload.products) * static_cast<double>(shape.n) *
                              static_cast<double>(shape.k) * size_of(shape.dtype);
  // A compute unit keeps only so many bytes in flight, so memory is saturated only when most of them are busy.
  const double streaming = weight_bytes / (rates.memory_bytes * compute_units * std::min(busy_share / 0.75, 1.0));
  const double computing = static_cast<double>(ceil_div(blocks, compute_units)) * tile_cycles;
  // The two overlap, but not wholly. A persistent block fills its pipeline only once.
  return 2 * kMemoryLatency + std::max(computing, streaming) + std::min(computing, streaming) / 8 +
         adding_cycles(workload, cut.count, device) + (layout.cluster_blocks() > 1 ? kClusterCycles : 0);
}

// Calls `visit(layout)` for each layout that may be a default, valid or not.
template <class Visit>
void for_each_default(const Workload& workload, const Target& target, const Visit& visit) {
  const int64_t rows = workload.typical_rows();
  if (rows <= tw::kWarpgroupRows) {
    // One tile of rows, so that the weights are read once.
    const auto tile_m = static_cast<int>(std::max<int64_t>(next_power_of_two(rows), tw::kSwizzleRows));
    for (const int tile_n : {64, 128}) {
      HopperLayout layout = HopperLayout::deepest(workload, tile_m, tile_n, target);
      layout.blocks_per_unit = workload.shape.deterministic ? 0 : 1;
      visit(layout);
    }
    return;
  }
  for (const int tile_m : {64, 128, 256}) {
    for (int tile_n = 64; tile_n <= tw::kMaxWgmmaColumns; tile_n += 16) {
      HopperLayout layout = HopperLayout::deepest(workload, tile_m, tile_n, target);
      for (const auto& [down, across] : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
        layout.cluster_m = down;
        layout.cluster_n = across;
        visit(layout);
      }
    }
  }
  if (workload.shape.deterministic) return;
  // A narrow N has too few tiles to fill the card, unless K is split.
  for (const auto& [tile_m, tile_n] : {std::pair{64, 64}, {64, 128}, {128, 128}}) {
    HopperLayout layout = HopperLayout::deepest(workload, tile_m, tile_n, target);
    layout.blocks_per_unit = 1;
    visit(layout);
  }
}

class HopperTiling final : public GpuTiling {
 public:
  Kernel::Description describe(std::string_view op) const override {
    return {kernel_name(op, Tier::hopper), Tier::hopper, 2, HopperLayout::parameters()};
  }

  Params default_params(const Workload& workload, const DeviceInfo& device) const override {
    HopperLayout best{};
    double min = std::numeric_limits<double>::infinity();
    for_each_default(workload, device.target, [&](const HopperLayout& layout) {
      const double cycles = estimated_cycles(layout, workload, device);
      if (cycles >= min || layout.why_unsupported(workload)) return;
      best = layout;
      min = cycles;
    });
    return best.params();
  }

  std::optional<double> estimated_cost(const Workload& workload, const Params& params,
                                       const DeviceInfo& device) const override {
    const HopperLayout layout = HopperLayout::from(workload, params);
    // A short pipeline leaves some of memory's latency exposed.
    return estimated_cycles(layout, workload, device) * (1 + 1.0 / (layout.stages * layout.stages));
  }

  std::optional<std::string> why_unsupported(const Workload& workload, const Params& params,
                                             const Target&) const override {
    return HopperLayout::from(workload, params).why_unsupported(workload);
  }

  KernelSource source(const Workload& workload, const Params& params, const Target&) const override {
    const HopperLayout layout = HopperLayout::from(workload, params);
    const HopperOperands operands(workload);
    Spec spec = common_spec(workload);
    spec.type("Operand", operands.type).flag("kGathersA", operands.gathers_a).flag("kGathersB", operands.gathers_b);
    spec.integer("kTileM", layout.tile_m).integer("kTileN", layout.tile_n).flag("kSwap", layout.swap);
    spec.integer("kClusterM", layout.cluster_m).integer("kClusterN", layout.cluster_n);
    spec.integer("kStages", layout.stages).integer("kCopyRegisters", operands.copy_registers());
    spec.integer("kOutSlots", layout.out_slots).flag("kSplits", layout.blocks_per_unit > 0);
    return {.entry = "gemm_hopper",
            .header = "templates/gemm/hopper/kernel.h",
            .class_name = "GemmHopper",
            .spec = spec,
            .threads = tw::hopper_threads(layout.groups()),
            .shared_bytes = layout.shared_bytes(),
            .tier = Tier::hopper,
            .cluster_blocks = layout.cluster_blocks()};
  }

  Tile tile(const Params& params, const Target&) const override { return HopperLayout::cluster_tile(params); }

  bool takes_second_product() const override { return true; }
  bool stores_whole_chunks() const override { return true; }

  Launch bind(const Workload& workload, const Params& params, Device& device, Function function) const override {
    return hopper_launch(workload, params, device, function);
  }
};

}  // namespace

const GpuTiling& hopper_tiling() {
  static const HopperTiling kTiling;
  return kTiling;
}

}  // namespace tilewright::gemm
