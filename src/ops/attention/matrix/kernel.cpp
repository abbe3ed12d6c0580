#include <algorithm>
#include <limits>

#include "ops/attention/gpu/tiling.h"
#include "ops/attention/matrix/config.h"
#include "support/arithmetic.h"

namespace tilewright::attention {
namespace {

constexpr int kFragment = tw::kFragment;

MatrixParams read(const Params& params) {
  const auto get = [&](const char* name) { return static_cast<int>(params.at(name)); };
  return {get("tile_rows"), get("tile_keys"), get("stages"), get("waves_rows"), get("waves_keys"), get("waves_v")};
}

Params written(const MatrixParams& params) {
  return {{"tile_rows", params.tile_rows},   {"tile_keys", params.tile_keys},   {"stages", params.stages},
          {"waves_rows", params.waves_rows}, {"waves_keys", params.waves_keys}, {"waves_v", params.waves_v}};
}

bool fills_every_wave(const MatrixParams& params) {
  return params.tile_rows >= params.waves_rows * kFragment && params.tile_keys >= params.waves_keys * kFragment;
}

// What a default is chosen from: four or eight waves, of at most 32 rows each.
std::vector<MatrixParams> candidates(int tile_rows) {
  std::vector<MatrixParams> all;
  for (const int waves_rows : {tile_rows / kFragment, tile_rows / kFragment / 2}) {
    for (const int waves_v : {1, 2, 4}) {
      for (const int waves_keys : {1, 2, 4}) {
        if (const int waves = waves_rows * waves_keys * waves_v; waves != 4 && waves != 8) continue;
        for (const int tile_keys : {16, 32, 64, 128}) {
          for (const int stages : {1, 2, 3, 4})
            all.push_back({tile_rows, tile_keys, stages, waves_rows, waves_keys, waves_v});
        }
      }
    }
  }
  std::erase_if(all, [](const MatrixParams& params) { return !fills_every_wave(params); });
  return all;
}

// It goes by the steady state alone, so that a plan has at most one binary for each size of tile.
std::optional<MatrixParams> fastest(const Shape& shape, int tile_rows, const Target& target) {
  // With more rows, other tiles have most of the keys brought into the L2 cache.
  const double from_memory = tile_rows < kFewRows ? 1 : tile_rows == kFewRows ? 0.5 : 0.2;
  constexpr double kWorthMoreMemory = 1.01;
  constexpr double kLastResort = 100;
  std::optional<MatrixParams> best;
  double min = std::numeric_limits<double>::infinity();
  for (const MatrixParams& params : candidates(tile_rows)) {
    const MatrixBlock block(shape, params, target);
    if (block.registers() > block.max_registers() || block.resident() == 0) continue;
    const double cycles = block.cycles_per_key(from_memory) * (block.might_spill() ? kLastResort : 1);
    if (cycles * kWorthMoreMemory < min) {
      best = params;
      min = cycles;
    }
  }
  return best;
}

class MatrixTiling final : public Tiling {
 public:
  Tier tier() const override { return Tier::matrix; }

  std::vector<ParameterSpec> parameters() const override {
    return {{"tile_rows", {16, 32, 64, 128, 256}}, {"tile_keys", {16, 32, 64, 128}}, {"stages", {1, 2, 3, 4}},
            {"waves_rows", {1, 2, 4, 8}},          {"waves_keys", {1, 2, 4}},        {"waves_v", {1, 2, 4}}};
  }

  // One tile for few rows. For more, the size of tile with which the whole launch ends first.
  Params default_params(const Shape& shape, int64_t rows, const Target& target) const override {
    constexpr int kMaxRows = 256;
    constexpr MatrixParams kSmallest{kFragment, kFragment, 1, 1, 1, 4};
    const auto first = static_cast<int>(std::clamp<int64_t>(next_power_of_two(rows), kFragment, kFewRows));
    std::optional<MatrixParams> best;
    for (int tile_rows = first; !best && tile_rows >= kFragment; tile_rows /= 2)
      best = fastest(shape, tile_rows, target);
    if (!best) return written(kSmallest);
    const auto cycles = [&](const MatrixParams& params) { return MatrixBlock(shape, params, target).launch_cycles(); };
    for (int tile_rows = 2 * kFewRows; tile_rows <= kMaxRows && tile_rows / 2 < rows; tile_rows *= 2) {
      const std::optional<MatrixParams> larger = fastest(shape, tile_rows, target);
      if (larger && !MatrixBlock(shape, *larger, target).might_spill() && cycles(*larger) < cycles(*best))
        best = larger;
    }
    return written(*best);
  }

  std::optional<std::string> why_unsupported(const Shape& shape, const Params& params,
                                             const Target& target) const override {
    if (!fills_every_wave(read(params))) return fmt::format("a wave needs at least {0} rows and {0} keys", kFragment);
    // Somewhat past what a thread has, since a few spills can still win.
    constexpr int kTolerableSpills = 48;
    const MatrixBlock block(shape, read(params), target);
    if (const int limit = block.max_registers() + kTolerableSpills; block.registers() > limit) {
      return fmt::format("a thread would hold {} values; the limit is {}", block.registers(), limit);
    }
    return std::nullopt;
  }

  std::optional<double> estimated_cost(const Shape& shape, const Params& params, const Target& target) const override {
    return MatrixBlock(shape, read(params), target).launch_cycles();
  }

  KernelSource source(Spec spec, const Shape& shape, const Params& params, const Target& target) const override {
    const MatrixBlock block(shape, read(params), target);
    const tw::MatrixAttentionLayout& layout = block.layout();
    spec.integer("kTileRows", layout.tile_rows).integer("kTileKeys", layout.tile_keys);
    spec.integer("kStages", layout.stages).integer("kWavesRows", layout.waves_rows);
    spec.integer("kWavesKeys", layout.waves_keys).integer("kWavesV", layout.waves_v);
    spec.integer("kElementBytes", layout.element_bytes).integer("kHeldDepths", layout.held_depths);
    spec.integer("kSharedBytes", layout.shared_bytes())
        .flag("kWidenByInstruction", shape.kv_dtype == DType::e4m3fn && target.has(Feature::fp8_conversion));
    // CDNA's compiler keeps sums in the vector registers only if it must leave room for two waves on a scheduler.
    const int min_blocks = target.has(Feature::accumulator_registers) ? ceil_div(8, layout.waves()) : 1;
    spec.integer("kResidentBlocks", std::max(block.resident(), min_blocks));
    spec.flag("kHasChiplets", target.chiplet_units != 0);
    return {"attention_matrix", "templates/attention/matrix/kernel.h",
            "AttentionMatrix",  spec,
            block.threads(),    layout.shared_bytes(),
            Tier::matrix};
  }

  int deep_keys(const Params& params, const Target&) const override {
    return static_cast<int>(params.at("tile_keys") * (params.at("stages") + 1));
  }

  int resident_blocks(const Shape& shape, const Params& params, const Target& target) const override {
    return std::max(MatrixBlock(shape, read(params), target).resident(), 1);
  }
};

}  // namespace

const Tiling& matrix_tiling() {
  static const MatrixTiling kTiling;
  return kTiling;
}

}  // namespace tilewright::attention
