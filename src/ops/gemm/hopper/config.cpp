#include "ops/gemm/hopper/config.h"

#include <array>

#include "ops/gemm/gpu/split_k.h"

namespace tilewright::gemm {
namespace {

constexpr std::array kStages{8, 6, 5, 4, 3, 2};

int integer(const Params& params, const char* name) { return static_cast<int>(params.at(name)); }

HopperLayout with_tile(const Workload& workload, int tile_m, int tile_n, bool swap, int stages) {
  const Shape& shape = workload.shape;
  const int step = tw::kPanelRowBytes / size_of(HopperOperands(workload).type);
  return {{tile_m, tile_n, swap, stages, step, shape.scaled() ? shape.block : 0}};
}

// What a computing thread holds of sums and, with FP8, of one span's product and its scales.
int data_registers(const HopperLayout& layout) {
  const int product = layout.right_rows() / 2;
  if (layout.block == 0) return layout.runs_each() * product;
  return (layout.runs_each() + 1) * product + (layout.swap ? product / 2 : layout.b_scales());
}

int max_data_registers(const HopperLayout& layout, const HopperOperands& operands) {
  constexpr int kOtherRegisters = 36;
  return tw::consumer_registers(layout.groups(), operands.copy_registers()) - kOtherRegisters;
}

}  // namespace

HopperOperands::HopperOperands(const Workload& workload)
    : type(workload.shape.dtype == DType::e4m3fnuz ? DType::fp16 : workload.shape.dtype),
      gathers_a(workload.shape.align < 16 || type != workload.shape.dtype),
      gathers_b(gathers_a) {
  if (workload.grouping == tw::kSortedGroups) gathers_a = true;
}

HopperLayout HopperLayout::deepest(const Workload& workload, int tile_m, int tile_n, const Target& target) {
  constexpr int kMinStagesWithSlots = 3;
  HopperLayout layout = with_tile(workload, tile_m, tile_n, tile_m < tw::kWarpgroupRows, kMinStagesWithSlots);
  if (layout.can_store_boxes(workload)) layout.out_slots = layout.runs_each();
  if (layout.shared_bytes() > target.shared_bytes) layout.out_slots = 0;
  for (const int stages : kStages) {
    layout.stages = stages;
    if (layout.shared_bytes() <= target.shared_bytes) break;
  }
  return layout;
}

HopperLayout HopperLayout::from(const Workload& workload, const Params& params) {
  HopperLayout layout = with_tile(workload, integer(params, "tile_m"), integer(params, "tile_n"),
                                  params.at("swap") != 0, integer(params, "stages"));
  layout.out_slots = integer(params, "out_slots");
  layout.cluster_m = integer(params, "cluster_m");
  layout.cluster_n = integer(params, "cluster_n");
  layout.blocks_per_unit = SplitRule::blocks_per_unit(workload.shape, params);
  return layout;
}

std::vector<ParameterSpec> HopperLayout::parameters() {
  std::vector<int64_t> widths;
  for (int width = 32; width <= tw::kMaxWgmmaColumns; width += 16) widths.push_back(width);
  return {{"tile_m", {8, 16, 32, 64, 128, 256}},
          {"tile_n", widths},
          {"swap", {0, 1}},
          {"stages", {kStages.rbegin(), kStages.rend()}},
          {"out_slots", {0, 1, 2}},
          {"cluster_m", {1, 2}},
          {"cluster_n", {1, 2}},
          SplitRule::parameter()};
}

Params HopperLayout::params() const {
  return {{"tile_m", tile_m},       {"tile_n", tile_n},
          {"swap", swap ? 1 : 0},   {"stages", stages},
          {"out_slots", out_slots}, {"cluster_m", cluster_m},
          {"cluster_n", cluster_n}, {"blocks_per_unit", blocks_per_unit}};
}

// FP8's step is a whole number of any other type's.
GpuTiling::Tile HopperLayout::cluster_tile() const {
  return {tile_m * cluster_m, tile_n * cluster_n, tw::kPanelRowBytes, stages};
}

GpuTiling::Tile HopperLayout::cluster_tile(const Params& params) {
  return HopperLayout{
      {.tile_m = integer(params, "tile_m"), .tile_n = integer(params, "tile_n"), .stages = integer(params, "stages")},
      integer(params, "cluster_m"),
      integer(params, "cluster_n")}
      .cluster_tile();
}

bool HopperLayout::can_store_boxes(const Workload& workload) const {
  return !swap && workload.grouping != tw::kSortedGroups && size_of(workload.shape.out_dtype) == 2;
}

std::optional<std::string> HopperLayout::why_unsupported(const Workload& workload) const {
  const HopperOperands operands(workload);
  if (left_rows() != groups() * runs_each() * tw::kWarpgroupRows || runs_each() == 0) {
    return fmt::format("{} is {}; expected 64, 128 or 256", swap ? "with swap, tile_n" : "without swap, tile_m",
                       left_rows());
  }
  if (swap && tile_m > tw::kWarpgroupRows) return fmt::format("with swap, tile_m is at most {}", tw::kWarpgroupRows);
  if (const int max = max_data_registers(*this, operands); data_registers(*this) > max) {
    return fmt::format("a thread would hold {} values; the limit is {}", data_registers(*this), max);
  }
  if (out_slots > runs_each()) return fmt::format("a wave has only {} runs of outputs to put in slots", runs_each());
  if (out_slots > 0 && !can_store_boxes(workload)) {
    return "slots of outputs are for 16-bit rows that lie in order, without swap";
  }
  if (cluster_blocks() > 2) return "a cluster has at most two blocks";
  if ((cluster_m > 1 && operands.gathers_b) || (cluster_n > 1 && operands.gathers_a)) {
    return "a cluster can share only an operand that TMA loads";
  }
  if (cluster_n > 1 && tile_m < 2 * tw::kSwizzleRows) {
    return fmt::format("sharing a needs at least {} rows", 2 * tw::kSwizzleRows);
  }
  return std::nullopt;
}

}  // namespace tilewright::gemm
