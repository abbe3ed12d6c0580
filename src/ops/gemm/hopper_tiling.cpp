#include <algorithm>
#include <limits>

#include "ops/gemm/hopper_launch.h"
#include "ops/gemm/hopper_layout.h"
#include "ops/gemm/split_rule.h"
#include "ops/unit_rates.h"

namespace tilewright::gemm {
namespace {

// The cost model counts cycles, from an H100's published rates. Only the order of its results matters.

double step_cycles(const HopperLayout& layout, double busy_share) {
  constexpr double kLatency = 100;
  const double right = layout.right_rows();
  // A wgmma takes half a cycle for each column, unless it is so narrow that reading its operands takes longer.
  const double each = std::max(2 * right, tw::panel_bytes(tw::kGroupRows + layout.right_rows()) / kSharedBytesPerCycle);
  const double multiplying = layout.groups() * layout.runs_each() * each;
  // With scales, a warpgroup waits for each product and then adds it, which only a second warpgroup can hide.
  const double one_group = layout.runs_each() * (each + layout.spans() * (kLatency + right));
  // L2 serves a compute unit faster while others are idle.
  const double bytes_per_cycle = std::min(kCacheBytesPerCycle / busy_share, 64.0);
  const double loaded = tw::panel_bytes(layout.tile_m / layout.cluster_n + layout.tile_n / layout.cluster_m);
  return std::max({multiplying, one_group, loaded / bytes_per_cycle});
}

double store_cycles(const HopperLayout& layout) {
  constexpr double kStoredPerCycle = 16;
  constexpr double kSlottedPerCycle = kSharedBytesPerCycle / 2;
  const double slotted = static_cast<double>(layout.out_slots) / std::max(layout.runs_each(), 1);
  return layout.tile_m * layout.tile_n * (slotted / kSlottedPerCycle + (1 - slotted) / kStoredPerCycle);
}

double estimated_cycles(const HopperLayout& layout, const Workload& workload, int compute_units) {
  constexpr double kMemoryBytesPerCycle = 1700;
  constexpr double kClusterCycles = 500;
  constexpr double kLaunchCycles = 4000;
  const Shape& shape = workload.shape;
  const GpuTiling::Tile tile = layout.cluster_tile();
  const int64_t experts = shape.deterministic ? 1 : workload.active_experts;
  const SplitRule::Cut cut = SplitRule(shape, tile, layout.blocks_per_unit, compute_units).cut(workload);
  const int64_t blocks = experts * workload.products * ceil_div(workload.typical_rows(), tile.rows) *
                         ceil_div(shape.n, tile.columns) * cut.count * layout.cluster_blocks();
  const double busy_share = std::min(static_cast<double>(blocks) / compute_units, 1.0);
  const double tile_cycles =
      static_cast<double>(ceil_div(cut.length, layout.step)) * step_cycles(layout, busy_share) + store_cycles(layout);
  const double weight_bytes = static_cast<double>(experts * workload.products) * static_cast<double>(shape.n) *
                              static_cast<double>(shape.k) * size_of(shape.dtype);
  // A compute unit keeps only so many bytes in flight, so memory is saturated only when most of them are busy.
  const double streaming = weight_bytes / (kMemoryBytesPerCycle * std::min(busy_share / 0.75, 1.0));
  const double computing = static_cast<double>(ceil_div(blocks, compute_units)) * tile_cycles;
  // The two overlap, but not wholly.
  return std::max(computing, streaming) + std::min(computing, streaming) / 8 + (cut.count > 1 ? kLaunchCycles : 0) +
         (layout.cluster_blocks() > 1 ? kClusterCycles : 0);
}

// Calls `visit(layout)` for each layout that may be a default, valid or not.
template <class Visit>
void for_each_default(const Workload& workload, const Target& target, const Visit& visit) {
  const int64_t rows = workload.typical_rows();
  if (rows <= tw::kGroupRows) {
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
    for (int tile_n = 64; tile_n <= tw::kMostGroupColumns; tile_n += 16) {
      HopperLayout layout = HopperLayout::deepest(workload, tile_m, tile_n, target);
      for (const auto& [down, across] : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
        layout.cluster_m = down;
        layout.cluster_n = across;
        visit(layout);
      }
    }
  }
}

class HopperTiling final : public GpuTiling {
 public:
  Kernel::Description describe(std::string_view kernel_name) const override {
    return {kernel_name, Tier::hopper, 2, HopperLayout::parameters()};
  }

  Params default_params(const Workload& workload, const DeviceInfo& device) const override {
    HopperLayout best{};
    double least = std::numeric_limits<double>::infinity();
    for_each_default(workload, device.target, [&](const HopperLayout& layout) {
      const double cycles = estimated_cycles(layout, workload, device.compute_units);
      if (cycles >= least || layout.why_unfit(workload)) return;
      best = layout;
      least = cycles;
    });
    return best.params();
  }

  std::optional<double> estimated_cost(const Workload& workload, const Params& params,
                                       const DeviceInfo& device) const override {
    const HopperLayout layout = HopperLayout::from(workload, params);
    // A short pipeline leaves some of memory's latency exposed.
    return estimated_cycles(layout, workload, device.compute_units) * (1 + 1.0 / (layout.stages * layout.stages));
  }

  std::optional<std::string> why_unfit(const Workload& workload, const Params& params, const Target&) const override {
    return HopperLayout::from(workload, params).why_unfit(workload);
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
            .cluster_blocks = layout.cluster_blocks()};
  }

  Tile tile(const Params& params, const Target&) const override { return HopperLayout::cluster_tile(params); }

  bool takes_second_product() const override { return true; }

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
