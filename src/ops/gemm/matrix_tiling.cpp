#include <algorithm>
#include <array>

#include "ops/gemm/split_rule.h"

namespace tilewright::gemm {
namespace {

struct Layout {
  int tile_m, tile_n, waves_m, waves_n;
  int tile_k = 0;
  int stages = 0;

  static Layout from(const Params& params) {
    const auto get = [&](const char* name) { return static_cast<int>(params.at(name)); };
    return {get("tile_m"), get("tile_n"), get("waves_m"), get("waves_n"), get("tile_k"), get("stages")};
  }

  Params params() const {
    return {{"tile_m", tile_m},   {"tile_n", tile_n},   {"tile_k", tile_k},
            {"waves_m", waves_m}, {"waves_n", waves_n}, {"stages", stages}};
  }

  int threads(const Target& target) const { return waves_m * waves_n * target.wave_size; }
  int stage_bytes(DType dtype) const { return tw::gemm_stage_bytes(tile_m, tile_n, tile_k * size_of(dtype)); }
};

// Few, so that a plan's buckets share their binaries.
constexpr std::array<Layout, 4> kDefaultLayouts{{{16, 32, 1, 2}, {32, 64, 1, 4}, {64, 64, 2, 2}, {128, 128, 2, 4}}};
constexpr int kFullAlignment = 16;

// Cycles for each element of K, from the rates of one A100 multiprocessor. Only the order of the results matters.
double estimated_cycles(const Layout& layout, int64_t rows, const Shape& shape, int64_t groups, int compute_units) {
  constexpr double kProductsPerCycle = 1024;
  constexpr double kBytesPerCycle = 32;
  const int64_t blocks = groups * ceil_div(rows, layout.tile_m) * ceil_div(shape.n, layout.tile_n);
  const double loaded_bytes = (layout.tile_m + layout.tile_n) * size_of(shape.dtype);
  return ceil_div(blocks, compute_units) *
         (layout.tile_m * layout.tile_n / kProductsPerCycle + loaded_bytes / kBytesPerCycle);
}

class MatrixTiling final : public GpuTiling {
 public:
  Kernel::Description describe(std::string_view kernel_name) const override {
    return {kernel_name,
            Tier::matrix,
            1,
            {{"tile_m", {16, 32, 64, 128, 256}},
             {"tile_n", {16, 32, 64, 128, 256}},
             {"tile_k", {32, 64, 128, 256}},
             {"waves_m", {1, 2, 4}},
             {"waves_n", {1, 2, 4, 8}},
             {"stages", {1, 2, 3, 4, 5}},
             SplitRule::parameter()}};
  }

  Params default_params(const Workload& workload, const DeviceInfo& device) const override {
    const Shape& shape = workload.shape;
    // Narrow loads take many registers and much code, which the largest tile has no room for.
    const auto* end = kDefaultLayouts.end() - (shape.align < kFullAlignment ? 1 : 0);
    Layout layout = *std::ranges::min_element(kDefaultLayouts.begin(), end, {}, [&](const Layout& each) {
      return estimated_cycles(each, workload.typical_rows(), shape, shape.deterministic ? 1 : workload.active_experts,
                              device.compute_units);
    });
    // Small tiles wait on memory, so they keep more of it in flight.
    const int row_bytes = layout.tile_m <= 32 && shape.align == kFullAlignment ? 256 : 128;
    layout.tile_k = row_bytes / size_of(shape.dtype);
    // Copies that pass through registers are only ever one tile ahead. Half of the shared memory is left for a second
    // block.
    const bool asynchronous = device.target.matrix_unit == MatrixUnit::mma_sync && shape.align == kFullAlignment;
    const int fitting = device.target.shared_bytes / 2 / layout.stage_bytes(shape.dtype);
    layout.stages = asynchronous ? std::clamp(fitting, 2, 4) : std::clamp(fitting, 1, 2);
    Params params = layout.params();
    params["blocks_per_unit"] = layout.tile_m <= 32 && !shape.deterministic ? 1 : 0;
    return params;
  }

  std::optional<std::string> why_unfit(const Workload& workload, const Params& params,
                                       const Target& target) const override {
    const Shape& shape = workload.shape;
    const Layout layout = Layout::from(params);
    if (layout.tile_m < layout.waves_m * tw::kFragment || layout.tile_n < layout.waves_n * tw::kFragment) {
      return fmt::format("a wave needs at least {0} by {0} outputs", tw::kFragment);
    }
    constexpr int kMostSums = 128;
    const int sums = layout.tile_m * layout.tile_n / layout.threads(target) * (shape.scaled() ? 2 : 1);
    if (sums > kMostSums) return fmt::format("a thread would hold {} sums; the limit is {}", sums, kMostSums);
    constexpr int kMostLoads = 128;
    const int loads =
        (layout.tile_m + layout.tile_n) * layout.tile_k * size_of(shape.dtype) / shape.align / layout.threads(target);
    if (loads > kMostLoads)
      return fmt::format("a thread would make {} loads a tile; the limit is {}", loads, kMostLoads);
    return std::nullopt;
  }

  KernelSource source(const Workload& workload, const Params& params, const Target& target) const override {
    const Layout layout = Layout::from(params);
    Spec spec = common_spec(workload);
    spec.integer("kTileM", layout.tile_m).integer("kTileN", layout.tile_n).integer("kTileK", layout.tile_k);
    spec.integer("kWavesM", layout.waves_m).integer("kWavesN", layout.waves_n).integer("kStages", layout.stages);
    return {"gemm_matrix", "templates/gemm/matrix.h", "GemmMatrix",
            spec,          layout.threads(target),    layout.stages * layout.stage_bytes(workload.shape.dtype)};
  }

  Tile tile(const Params& params, const Target&) const override {
    const Layout layout = Layout::from(params);
    return {layout.tile_m, layout.tile_n, layout.tile_k, layout.stages};
  }

  bool takes_second_product() const override { return true; }
};

}  // namespace

const GpuTiling& matrix_tiling() {
  static const MatrixTiling kTiling;
  return kTiling;
}

}  // namespace tilewright::gemm
