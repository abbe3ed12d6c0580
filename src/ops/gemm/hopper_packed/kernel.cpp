#include <algorithm>

#include "ops/common/hopper_launch.h"
#include "ops/gemm/gpu/split_k.h"
#include "ops/gemm/hopper_packed/config.h"

namespace tilewright::gemm {
namespace {

// What a consumer thread holds of accumulators, of the two sets of dequantised weights, and of the next packed ones.
// Or, if that is more, of outputs, and of what the epilogue keeps for each of their rows.
int data_registers(const HopperPackedLayout& layout) {
  const auto& block = layout.block;
  const int accumulator = block.tile_m / 2 * (block.promotes ? 2 : 1);
  const int operands = block.slice_k() / 4;
  const int per_row = block.thread_columns() + (block.quantizes ? 4 : layout.weighs_rows ? 2 : 0);
  return std::max(block.accumulators() * (accumulator + 2 * operands + operands / 2), block.tile_m / 4 * per_row);
}

// Encodes the tensor maps of each call, and starts as many persistent clusters as run at once.
struct HopperPackedLaunch {
  void operator()(const tw::gemm::Args& gemm, Stream stream) const {
    tw::gemm::HopperPackedArgs args{.gemm = gemm,
                                    .clusters = static_cast<int>(std::min<int64_t>(gemm.work_count(), max_clusters)),
                                    .whole_runs = has_whole_runs(gemm)};
    if (args.clusters == 0) return;
    if (!layout.gathers_a) {
      args.a = device.encode(panel_map(gemm.a.data, dtype, gemm.k,
                                       {{gemm.m, gemm.a.row_stride, layout.tile_m / layout.cluster_n},
                                        {gemm.sorted_a ? 1 : gemm.experts, gemm.a.group_stride}}));
    }
    args.weights[0] = maps_of(gemm.b, gemm);
    if (layout.block.projections > 1) args.weights[1] = maps_of(gemm.up, gemm);
    device.launch(function, int64_t{args.clusters} * layout.cluster_n, &args, sizeof args, stream);
  }

  // Each map ends where its part of a panel does, so that a box past K reads zeros, and not the next part.
  tw::gemm::PackedMaps maps_of(const tw::gemm::MatrixView& weights, const tw::gemm::Args& gemm) const {
    const auto& block = layout.block;
    const tw::PackedLayout packed{block.weights, gemm.k};
    const MapDimension panels{ceil_div(gemm.n, tw::kPanelRows), weights.row_stride, block.panels()};
    const MapDimension experts{gemm.experts, weights.group_stride};
    const MapDimension lines{packed.steps() * tw::gemm::kStepLines, tw::kPanelRowBytes,
                             block.steps() * tw::gemm::kStepLines};
    const auto of_groups = [&](int64_t offset, DType type) {
      TensorMapDescription map =
          panel_map(weights.data + offset, type, int64_t{packed.groups()} * tw::kPanelRows, {panels, experts});
      map.box[0] = block.groups() * tw::kPanelRows;
      map.swizzle_bytes = 0;
      return device.encode(map);
    };
    return {device.encode(panel_map(weights.data, DType::uint8, tw::kPanelRowBytes, {lines, panels, experts})),
            of_groups(packed.scale(0, 0), packed.scale_bytes() == 1 ? DType::uint8 : dtype),
            block.weights.zeros ? of_groups(packed.zero(0, 0), DType::uint8) : tw::TensorMap{}};
  }

  // No alignment is promised for `out`.
  bool has_whole_runs(const tw::gemm::Args& gemm) const {
    const auto places = reinterpret_cast<uintptr_t>(gemm.out.data) | gemm.out.row_stride | gemm.out.group_stride;
    // Fewer would do, but the self-check takes this way only for these.
    constexpr int kColumns = 8;
    return gemm.n % kColumns == 0 && places % (layout.block.thread_columns() * size_of(out_dtype)) == 0;
  }

  Device& device;
  Function function;
  HopperPackedLayout layout;
  DType dtype, out_dtype;
  int64_t max_clusters;
};

class HopperPackedTiling final : public GpuTiling {
 public:
  Kernel::Description describe(std::string_view op) const override {
    return {kernel_name(op, Tier::hopper) + "_packed", Tier::hopper, 1, parameters_of<HopperPackedConfig>()};
  }

  bool is_for(const tw::Format& weights) const override { return weights.is_packed(); }

  Params default_params(std::span<const Workload> workloads, const DeviceInfo& device) const override {
    return params_of(default_hopper_packed_config(workloads, device));
  }

  std::optional<double> estimated_cost(const Workload& workload, const Params& params,
                                       const DeviceInfo& device) const override {
    return estimated_cycles(layout_of(workload, params, device.target), workload, device);
  }

  std::optional<std::string> why_unsupported(const Workload& workload, const Params& params,
                                             const Target& target) const override {
    return layout_of(workload, params, target).why_unsupported();
  }

  KernelSource source(const Workload& workload, const Params& params, const Target& target) const override {
    const HopperPackedLayout layout = layout_of(workload, params, target);
    Spec spec = common_spec(workload, SplitK::is_enabled(workload, layout.tile()));
    spec.integer("kTileM", layout.tile_m).integer("kTileN", layout.tile_n).integer("kTileK", layout.tile_k);
    spec.integer("kStages", layout.stages).integer("kClusterN", layout.cluster_n);
    spec.flag("kGathersA", layout.gathers_a).flag("kPromotes", layout.block.promotes);
    spec.integer("kProducerRegisters", layout.producer_registers());
    return {.entry = "gemm_hopper_packed",
            .header = "templates/gemm/hopper_packed/kernel.h",
            .class_name = "gemm::HopperPackedKernel",
            .spec = spec,
            .threads = tw::hopper_threads(layout.block.consumers()),
            .shared_bytes = layout.block.shared_bytes(),
            .tier = Tier::hopper,
            .cluster_blocks = layout.cluster_n};
  }

  TileShape tile(const Workload& workload, const Params& params, const Target& target) const override {
    return layout_of(workload, params, target).tile();
  }
  bool has_aligned_epilogue() const override { return true; }

  Launch bind(const Workload& workload, const Params& params, Device& device, Function function) const override {
    const HopperPackedLayout layout = layout_of(workload, params, device.info().target);
    return HopperPackedLaunch{device,
                              function,
                              layout,
                              workload.shape.dtype,
                              workload.shape.out_dtype,
                              resident_clusters(layout.cluster_n, params, device.info())};
  }

 private:
  static HopperPackedLayout layout_of(const Workload& workload, const Params& params, const Target& target) {
    return {config_from<HopperPackedConfig>(params), workload, target};
  }
};

}  // namespace

HopperPackedLayout::HopperPackedLayout(const HopperPackedConfig& config, const Workload& workload, const Target& target)
    : HopperPackedConfig(config),
      align(workload.shape.align),
      gathers_a(workload.grouping == tw::gemm::kSortedGroups && !workload.sorted_a),
      weighs_rows(workload.weighs_rows),
      block{tile_m,
            tile_n,
            tile_k,
            stages,
            workload.shape.packed_layout().format,
            workload.shape.b_format.scale_type == tw::ScaleType::ue8m0 && workload.shape.dtype == DType::fp16,
            workload.shape.projections(),
            workload.shape.quantizes()} {
  if (block.projections == 1) return;
  constexpr int kMinStages = 2;
  tile_n = block.tile_n = std::min(tile_n, 2 * tw::kWarpgroupRows);
  while (block.stages > kMinStages && block.shared_bytes() > target.shared_bytes) --block.stages;
  stages = block.stages;
}

int HopperPackedLayout::producer_registers() const {
  constexpr int kLean = 40;
  constexpr int kRoomy = 72;
  return gathers_a ? kRoomy : kLean;
}

std::optional<std::string> HopperPackedLayout::why_unsupported() const {
  if (align < tw::kChunkBytes) {
    return fmt::format("the rows of a are aligned to {} bytes; TMA needs {}", align, tw::kChunkBytes);
  }
  constexpr int kOtherRegisters = 40;
  const int limit = tw::consumer_registers(block.consumers(), producer_registers()) - kOtherRegisters;
  if (data_registers(*this) > limit) {
    return fmt::format("a thread would hold {} values; the limit is {}", data_registers(*this), limit);
  }
  if (cluster_n > 1 && gathers_a) return "a cluster can multicast only an operand that TMA loads";
  if (cluster_n > 1 && tile_m < 2 * tw::kSwizzleRows) {
    return fmt::format("multicasting a needs at least {} rows", 2 * tw::kSwizzleRows);
  }
  return std::nullopt;
}

const GpuTiling& hopper_packed_tiling() {
  static const HopperPackedTiling kTiling;
  return kTiling;
}

}  // namespace tilewright::gemm
