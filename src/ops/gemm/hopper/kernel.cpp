#include <algorithm>

#include "ops/common/hopper_launch.h"
#include "ops/gemm/gpu/split_k.h"
#include "ops/gemm/hopper/config.h"
#include "ops/gemm/hopper/persistent_cost.h"

namespace tilewright::gemm {
namespace {

// What a consumer thread holds of accumulators and, with FP8, of the one that it promotes and any scales of it.
int data_registers(const tw::gemm::HopperBlockLayout& block) {
  const int accumulator = block.wgmma_n() / 2;
  const int accumulators = block.projections * block.wgmma_tiles();
  if (block.promotions() == 0) return accumulators * accumulator;
  const int scales = block.swap_ab ? accumulator / 2 : block.b_scales();
  return (accumulators + 1) * accumulator + (block.scale_block != 0 ? scales : 0);
}

constexpr int max_data_registers(int consumers, int producer_registers) {
  constexpr int kOtherRegisters = 36;
  return tw::consumer_registers(consumers, producer_registers) - kOtherRegisters;
}

// Encodes the tensor maps of each call, and starts as many persistent clusters as run at once.
struct HopperLaunch {
  void operator()(const tw::gemm::Args& gemm, Stream stream) const {
    tw::gemm::HopperArgs args{.gemm = gemm,
                              .clusters = static_cast<int>(std::min<int64_t>(gemm.work_count(), max_clusters))};
    if (args.clusters == 0) return;
    add_operand_maps(args);
    if (layout.out_slots > 0 && gemm.splits.count == 1) add_out_map(args);
    device.launch(function, int64_t{args.clusters} * layout.cluster_blocks(), &args, sizeof args, stream);
  }

  void add_operand_maps(tw::gemm::HopperArgs& args) const {
    const tw::gemm::Args& gemm = args.gemm;
    const auto map = [&](const tw::gemm::MatrixView& matrix, int rows, int box_rows, int groups) {
      return device.encode(panel_map(matrix.data, layout.operand_dtype, gemm.k,
                                     {{rows, matrix.row_stride, box_rows}, {groups, matrix.group_stride}}));
    };
    if (!layout.gathers_a)
      args.a = map(gemm.a, gemm.m, layout.tile_m / layout.cluster_n, gemm.sorted_a ? 1 : gemm.experts);
    if (layout.gathers_b) return;
    args.b = map(gemm.b, gemm.n, layout.tile_n / layout.cluster_m, gemm.experts);
    if (layout.block.projections > 1) args.up = map(gemm.up, gemm.n, layout.tile_n / layout.cluster_m, gemm.experts);
  }

  // No alignment is promised for `out`. Without it, the epilogue stores from registers.
  void add_out_map(tw::gemm::HopperArgs& args) const {
    const tw::gemm::Args& gemm = args.gemm;
    TensorMapDescription map =
        panel_map(gemm.out.data, out_dtype, gemm.n,
                  {{gemm.m, gemm.out.row_stride, tw::kWaveRows}, {gemm.experts, gemm.out.group_stride}});
    map.box[0] = layout.block.out_box_columns();
    map.swizzle_bytes = map.box[0] * map.element_bytes;
    // So it does for a row that ends within a chunk, since the self-check takes that way for it.
    args.tma_epilogue = gemm.n * map.element_bytes % tw::kChunkBytes == 0 && why_unencodable(map) == nullptr;
    if (args.tma_epilogue) args.out = device.encode(map);
  }

  Device& device;
  Function function;
  HopperLayout layout;
  DType out_dtype;
  int64_t max_clusters;
};

class HopperTiling final : public GpuTiling {
 public:
  Kernel::Description describe(std::string_view op) const override {
    return {kernel_name(op, Tier::hopper), Tier::hopper, 3, parameters_of<HopperConfig>()};
  }

  Params default_params(std::span<const Workload> workloads, const DeviceInfo& device) const override {
    return params_of(default_hopper_config(workloads, device));
  }

  std::optional<double> estimated_cost(const Workload& workload, const Params& params,
                                       const DeviceInfo& device) const override {
    const HopperLayout layout(config_from<HopperConfig>(params), workload, device.target);
    return estimated_cycles(layout, workload, device) * short_pipeline_factor(layout.stages);
  }

  std::optional<std::string> why_unsupported(const Workload& workload, const Params& params,
                                             const Target& target) const override {
    return HopperLayout(config_from<HopperConfig>(params), workload, target).why_unsupported();
  }

  KernelSource source(const Workload& workload, const Params& params, const Target& target) const override {
    const HopperLayout layout(config_from<HopperConfig>(params), workload, target);
    Spec spec = common_spec(workload, SplitK::is_enabled(workload, layout.tile()));
    spec.type("Operand", layout.operand_dtype).flag("kGathersA", layout.gathers_a).flag("kGathersB", layout.gathers_b);
    spec.integer("kTileM", layout.tile_m).integer("kTileN", layout.tile_n).flag("kSwapAB", layout.swap != 0);
    spec.integer("kClusterM", layout.cluster_m).integer("kClusterN", layout.cluster_n);
    spec.integer("kStages", layout.stages).integer("kEpilogueStages", layout.out_slots);
    spec.integer("kProducerRegisters", layout.producer_registers());
    return {.entry = "gemm_hopper",
            .header = "templates/gemm/hopper/kernel.h",
            .class_name = "gemm::HopperKernel",
            .spec = spec,
            .threads = tw::hopper_threads(layout.block.consumers()),
            .shared_bytes = layout.block.shared_bytes(),
            .tier = Tier::hopper,
            .cluster_blocks = layout.cluster_blocks()};
  }

  TileShape tile(const Workload& workload, const Params& params, const Target& target) const override {
    return HopperLayout(config_from<HopperConfig>(params), workload, target).tile();
  }
  bool has_aligned_epilogue() const override { return true; }

  Launch bind(const Workload& workload, const Params& params, Device& device, Function function) const override {
    const HopperLayout layout(config_from<HopperConfig>(params), workload, device.info().target);
    return HopperLaunch{device, function, layout, workload.shape.out_dtype,
                        resident_clusters(layout.cluster_blocks(), params, device.info())};
  }
};

}  // namespace

HopperLayout::HopperLayout(const HopperConfig& config, const Workload& workload, const Target& target)
    : HopperConfig(config),
      operand_dtype(workload.shape.dtype == DType::e4m3fnuz ? DType::fp16 : workload.shape.dtype),
      gathers_b(workload.shape.align < tw::kChunkBytes || operand_dtype != workload.shape.dtype),
      gathers_a(gathers_b || (workload.grouping == tw::gemm::kSortedGroups && !workload.sorted_a)),
      allows_tma_epilogue(swap == 0 && workload.grouping != tw::gemm::kSortedGroups &&
                          size_of(workload.shape.out_dtype) == 2),
      block{tile_m,
            tile_n,
            tw::kPanelRowBytes / size_of(operand_dtype),
            swap != 0,
            stages,
            out_slots,
            workload.shape.scale_block(),
            workload.shape.projections(),
            workload.shape.quantizes()} {
  if (block.projections > 1) fit_both_projections(target);
}

void HopperLayout::fit_both_projections(const Target& target) {
  constexpr int kColumnStep = 16;
  constexpr int kMinStages = 2;
  const int given_stages = stages;
  const int min_columns = block.swap_ab ? tw::kWarpgroupRows : kColumnStep;
  for (;;) {
    block.stages = given_stages;
    while (block.stages > kMinStages && block.shared_bytes() > target.shared_bytes) --block.stages;
    const bool fits = block.shared_bytes() <= target.shared_bytes && data_registers(block) <= register_limit();
    if (fits || block.tile_n < 2 * min_columns) break;
    block.tile_n = block.tile_n / 2 / kColumnStep * kColumnStep;
  }
  stages = block.stages;
  tile_n = block.tile_n;
}

int HopperLayout::producer_registers() const {
  constexpr int kLean = 40;
  constexpr int kRoomy = 72;
  // A thread keeps the place of every sixteenth scattered row.
  constexpr int kMaxLeanRows = 128;
  if (!gathers_a) return kLean;
  const bool crowded = data_registers(block) > max_data_registers(block.consumers(), kRoomy);
  return crowded && !gathers_b && tile_m <= kMaxLeanRows ? kLean : kRoomy;
}

int HopperLayout::register_limit() const { return max_data_registers(block.consumers(), producer_registers()); }

std::optional<std::string> HopperLayout::why_unsupported() const {
  if (block.wgmma_m() != block.consumers() * block.wgmma_tiles() * tw::kWarpgroupRows || block.wgmma_tiles() == 0) {
    return fmt::format("{} is {}; expected 64, 128 or 256",
                       block.swap_ab ? "with swap, tile_n" : "without swap, tile_m", block.wgmma_m());
  }
  if (block.swap_ab && tile_m > tw::kWarpgroupRows)
    return fmt::format("with swap, tile_m is at most {}", tw::kWarpgroupRows);
  if (data_registers(block) > register_limit()) {
    return fmt::format("a thread would hold {} values; the limit is {}", data_registers(block), register_limit());
  }
  if (out_slots > block.wgmma_tiles())
    return fmt::format("with this tile, out_slots is at most {}", block.wgmma_tiles());
  if (out_slots > 0 && !allows_tma_epilogue) {
    return "the TMA epilogue (out_slots) needs 16-bit output rows that lie in order, and no swap";
  }
  if (cluster_blocks() > 2) return "a cluster has at most two blocks";
  if ((cluster_m > 1 && gathers_b) || (cluster_n > 1 && gathers_a)) {
    return "a cluster can multicast only an operand that TMA loads";
  }
  if (cluster_n > 1 && tile_m < 2 * tw::kSwizzleRows) {
    return fmt::format("multicasting a needs at least {} rows", 2 * tw::kSwizzleRows);
  }
  return std::nullopt;
}

const GpuTiling& hopper_tiling() {
  static const HopperTiling kTiling;
  return kTiling;
}

}  // namespace tilewright::gemm
