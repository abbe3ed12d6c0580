#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "ops/gemm/matrix/config.h"

namespace tilewright::gemm {
namespace {

// Few, so that a plan's buckets share their binaries.
std::vector<MatrixParams> default_tiles(const Workload& workload, const Target& target) {
  const Shape& shape = workload.shape;
  // Up to 16 rows take one tile, so that b is read once.
  const int min_rows = target.matrix_unit.min_rows;
  const int few = workload.rows <= min_rows ? min_rows : tw::kFragment;
  std::vector<MatrixParams> tiles{{few, 64, 1, 4}, {few, 32, 1, 2}};
  if (workload.rows <= tw::kFragment) return tiles;
  tiles.push_back({32, 64, 1, 4});
  if (shape.align < tw::kChunkBytes) {
    // Narrow loads take many registers and much code, which larger tiles have no room for.
    tiles.push_back({64, 64, 2, 2});
  } else if (target.has(Feature::wave_priority)) {
    // The larger one runs ping-pong.
    tiles.insert(tiles.end(), {{64, 128, 2, 2}, {128, 256, 2, 4}});
  } else {
    tiles.push_back({64, 128, 2, 4});
    // With several blocks of scales in a step, the compiler overlaps their sums, and this tile would spill.
    if (!shape.scaled() || shape.block >= tw::kBankLineBytes) tiles.push_back({128, 128, 2, 4});
    if (!shape.scaled()) tiles.push_back({128, 256, 2, 4});
  }
  return tiles;
}

// Bytes of a row in shared memory.
int default_step_bytes(const MatrixLayout& layout, const Shape& shape, const Target& target) {
  if (shape.align < tw::kChunkBytes) return shape.align < 4 ? tw::kBankLineBytes / 2 : tw::kBankLineBytes;
  // Small tiles wait on memory, so they keep more of it in flight: in registers on CDNA, and elsewhere in the stages,
  // if there is room. Widening that much at once would take all of a thread's registers there.
  constexpr int kRoomyBytes = 128 * 1024;
  const bool has_room = !target.has(Feature::async_copy) ||
                        (target.shared_bytes >= kRoomyBytes && layout.widening != MatrixLayout::Widening::in_registers);
  return layout.tile_m <= 32 && has_room ? 2 * tw::kBankLineBytes : tw::kBankLineBytes;
}

// Chooses the step and the stages, unless the tile can't have enough of them.
std::optional<MatrixParams> with_pipeline(MatrixParams tile, const Shape& shape, const Target& target) {
  const auto resident_with = [&](int stages) {
    tile.stages = stages;
    const MatrixLayout layout(tile, shape, target);
    return layout.shared_bytes > target.shared_bytes ? 0 : layout.resident;
  };
  tile.stages = 1;
  const MatrixLayout outline(tile, shape, target);
  tile.tile_k = default_step_bytes(outline, shape, target) / size_of(outline.shared_dtype);
  tile.stages = 2;
  const bool staged = MatrixLayout(tile, shape, target).staged;
  // A second block hides the first one's start and end, which is worth more than a last stage.
  for (const int blocks : {2, 1}) {
    for (const int stages : staged ? std::array{2, 1} : std::array{4, 3}) {
      if (resident_with(stages) >= blocks) return tile;
    }
  }
  return std::nullopt;
}

// With room for only one wave in each quarter of a unit, AMD's compiler keeps sums in registers that only the matrix
// unit can reach, and copies each one out to scale it. Short blocks of scales and narrow loads need that room.
int min_resident_blocks(const MatrixLayout& layout, const Shape& shape, const Target& target) {
  const bool modest = shape.scaled() && shape.block >= tw::kBankLineBytes && shape.align == tw::kChunkBytes;
  return target.has(Feature::accumulator_registers) && layout.waves() == 4 && layout.resident >= 2 && modest ? 2 : 1;
}

// A deterministic plan has one config, whatever its rows are.
Workload without_sizes(const Workload& workload) {
  Workload fixed{.shape = workload.shape, .rows = workload.typical_rows()};
  fixed.shape.m = fixed.rows;
  return fixed;
}

class MatrixTiling final : public GpuTiling {
 public:
  Kernel::Description describe(std::string_view op) const override {
    return {kernel_name(op, Tier::matrix),
            Tier::matrix,
            2,
            {{"tile_m", {8, 16, 32, 64, 128, 256}},
             {"tile_n", {16, 32, 64, 128, 256}},
             {"tile_k", {32, 64, 128, 256}},
             {"waves_m", {1, 2, 4}},
             {"waves_n", {1, 2, 4, 8}},
             {"stages", {1, 2, 3, 4, 5, 6}},
             SplitRule::parameter()}};
  }

  Params default_params(const Workload& asked, const DeviceInfo& device) const override {
    const Shape& shape = asked.shape;
    const Workload workload = shape.deterministic ? without_sizes(asked) : asked;
    std::vector<std::pair<double, MatrixParams>> choices;
    for (const MatrixParams& tile : default_tiles(workload, device.target)) {
      std::optional<MatrixParams> params = with_pipeline(tile, shape, device.target);
      if (!params) continue;
      for (const int64_t blocks_per_unit : SplitRule::parameter().values) {
        params->blocks_per_unit = shape.deterministic ? 0 : static_cast<int>(blocks_per_unit);
        choices.emplace_back(estimated_cycles({*params, shape, device.target}, workload, device), *params);
      }
    }
    return std::ranges::min_element(choices, {}, [](const auto& choice) { return choice.first; })->second.params();
  }

  std::optional<double> estimated_cost(const Workload& workload, const Params& params,
                                       const DeviceInfo& device) const override {
    return estimated_cycles({MatrixParams::from(params), workload.shape, device.target}, workload, device);
  }

  std::optional<std::string> why_unsupported(const Workload& workload, const Params& params,
                                             const Target& target) const override {
    const Shape& shape = workload.shape;
    const MatrixLayout layout(MatrixParams::from(params), shape, target);
    const int min_rows = target.matrix_unit.min_rows;
    const bool narrow = layout.tile_m == min_rows && layout.waves_m == 1;
    if ((layout.tile_m < layout.waves_m * tw::kFragment && !narrow) || layout.tile_n < layout.waves_n * tw::kFragment) {
      return fmt::format("a wave needs at least {0} by {0} outputs, or all of a tile's {1} rows", tw::kFragment,
                         min_rows);
    }
    constexpr int kMaxSums = 128;
    if (layout.sums > kMaxSums)
      return fmt::format("a thread would hold {} sums; the limit is {}", layout.sums, kMaxSums);
    constexpr int kMaxLoads = 128;
    const int loads = layout.rows() * layout.tile_k * size_of(shape.dtype) / shape.align / layout.threads;
    if (loads > kMaxLoads) {
      return fmt::format("a thread would make {} loads a tile; the limit is {}", loads, kMaxLoads);
    }
    return std::nullopt;
  }

  KernelSource source(const Workload& workload, const Params& params, const Target& target) const override {
    const MatrixLayout layout(MatrixParams::from(params), workload.shape, target);
    Spec spec = common_spec(workload);
    spec.integer("kTileM", layout.tile_m).integer("kTileN", layout.tile_n).integer("kTileK", layout.tile_k);
    spec.integer("kWavesM", layout.waves_m).integer("kWavesN", layout.waves_n).integer("kStages", layout.stages);
    spec.type("Shared", layout.shared_dtype).flag("kAlternate", layout.alternates);
    spec.integer("kResidentBlocks", min_resident_blocks(layout, workload.shape, target));
    spec.flag("kWidenByInstruction", layout.widening == MatrixLayout::Widening::by_instruction);
    return {"gemm_matrix", "templates/gemm/matrix/kernel.h", "GemmMatrix", spec, layout.threads, layout.shared_bytes,
            Tier::matrix};
  }

  Tile tile(const Params& params, const Target&) const override { return MatrixParams::from(params).tile(); }
  bool takes_second_product() const override { return true; }
};

}  // namespace

const GpuTiling& matrix_tiling() {
  static const MatrixTiling kTiling;
  return kTiling;
}

}  // namespace tilewright::gemm
