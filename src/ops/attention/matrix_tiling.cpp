#include <algorithm>

#include "core/arithmetic.h"
#include "ops/attention/tiling.h"
#include "templates/attention/args.h"

namespace tilewright::attention {
namespace {

using Layout = tw::MatrixAttentionLayout;
constexpr int kFragment = tw::kFragment;

Layout layout_of(const Shape& shape, const Params& params) {
  const auto get = [&](const char* name) { return static_cast<int>(params.at(name)); };
  return {shape.head_dim, shape.v_dim,       shape.v_in_k,      get("tile_rows"), get("tile_keys"),
          get("stages"),  get("waves_rows"), get("waves_keys"), get("waves_v")};
}

Params params_of(const Layout& layout) {
  return {{"tile_rows", layout.tile_rows},   {"tile_keys", layout.tile_keys},   {"stages", layout.stages},
          {"waves_rows", layout.waves_rows}, {"waves_keys", layout.waves_keys}, {"waves_v", layout.waves_v}};
}

int threads_of(const Layout& layout, const Target& target) {
  return layout.waves_rows * layout.waves_keys * layout.waves_v * target.wave_size;
}

bool copies_asynchronously(const Shape& shape, const Target& target) {
  return target.matrix_unit == MatrixUnit::mma_sync && shape.align == 16 && shape.kv_dtype == shape.dtype;
}

// What a thread holds of scores, sums and staged copies. Narrow loads each take a register until they are joined.
int data_registers(const Layout& layout, const Shape& shape, const Target& target) {
  const int columns = layout.tile_keys / layout.waves_keys + layout.v_fragments_each() * kFragment;
  const int sums = layout.tile_rows / layout.waves_rows * columns / target.wave_size;
  if (copies_asynchronously(shape, target) && layout.stages > 1) return sums;
  const int key_bytes = (shape.head_dim + (shape.v_in_k ? 0 : shape.v_dim)) * size_of(shape.kv_dtype);
  return sums + layout.tile_keys * key_bytes / std::min(shape.align, 4) / threads_of(layout, target);
}

// At least four waves, to keep loads in flight: those that the rows don't need part the keys, or else V.
Layout arrange(const Shape& shape, int waves_rows, int tile_keys, const Target& target) {
  constexpr int kWaves = 4;
  constexpr int kMostColumnsEach = 256;
  const auto least_waves_v = static_cast<int>(next_power_of_two(ceil_div(shape.v_dim, kMostColumnsEach)));
  const int waves_keys = std::clamp(kWaves / (waves_rows * least_waves_v), 1, tile_keys / kFragment);
  const int waves_v = std::max(least_waves_v, kWaves / (waves_rows * waves_keys));
  Layout layout{shape.head_dim, shape.v_dim, shape.v_in_k, waves_rows * kFragment, tile_keys, 3,
                waves_rows,     waves_keys,  waves_v};
  // Copies that pass through registers are only ever one tile ahead. Half of the shared memory is left for a second
  // block, if a shorter pipeline allows it.
  const bool asynchronous = copies_asynchronously(shape, target);
  if (!asynchronous) --layout.stages;
  if (layout.shared_bytes() > target.shared_bytes / 2) --layout.stages;
  return layout;
}

class MatrixTiling final : public Tiling {
 public:
  Tier tier() const override { return Tier::matrix; }

  std::vector<ParameterSpec> parameters() const override {
    return {{"tile_rows", {16, 32, 64, 128}}, {"tile_keys", {16, 32, 64, 128}}, {"stages", {1, 2, 3, 4}},
            {"waves_rows", {1, 2, 4, 8}},     {"waves_keys", {1, 2, 4}},        {"waves_v", {1, 2, 4}}};
  }

  // The most rows that are of use, and then the most keys, that fit the shared memory and the registers.
  Params default_params(const Shape& shape, int64_t rows, const Target& target) const override {
    constexpr int kComfortableRegisters = 160;
    constexpr int kComfortableWaves = 8;
    Layout layout{};
    for (int64_t waves_rows = std::min<int64_t>(next_power_of_two(ceil_div(rows, kFragment)), 4); waves_rows >= 1;
         waves_rows /= 2) {
      for (const int tile_keys : {64, 32, 16}) {
        layout = arrange(shape, static_cast<int>(waves_rows), tile_keys, target);
        if (layout.shared_bytes() <= target.shared_bytes &&
            threads_of(layout, target) <= kComfortableWaves * target.wave_size &&
            data_registers(layout, shape, target) <= kComfortableRegisters) {
          return params_of(layout);
        }
      }
    }
    if (layout.shared_bytes() > target.shared_bytes) layout.stages = 1;
    return params_of(layout);
  }

  std::optional<std::string> why_unfit(const Shape& shape, const Params& params, const Target& target) const override {
    const Layout layout = layout_of(shape, params);
    if (layout.tile_rows < layout.waves_rows * kFragment || layout.tile_keys < layout.waves_keys * kFragment) {
      return fmt::format("a wave needs at least {0} rows and {0} keys", kFragment);
    }
    // Somewhat past what a thread has, since a few spills can still win, and unaligned MLA has no better choice.
    constexpr int kMostRegisters = 256;
    if (const int registers = data_registers(layout, shape, target); registers > kMostRegisters) {
      return fmt::format("a thread would hold {} values; the limit is {}", registers, kMostRegisters);
    }
    return std::nullopt;
  }

  KernelSource source(Spec spec, const Shape& shape, const Params& params, const Target& target) const override {
    const Layout layout = layout_of(shape, params);
    spec.integer("kTileRows", layout.tile_rows)
        .integer("kTileKeys", layout.tile_keys)
        .integer("kStages", layout.stages);
    spec.integer("kWavesRows", layout.waves_rows).integer("kWavesKeys", layout.waves_keys);
    spec.integer("kWavesV", layout.waves_v);
    return {"attention_matrix",         "templates/attention/matrix.h", "AttentionMatrix", spec,
            threads_of(layout, target), layout.shared_bytes()};
  }

  int deep_keys(const Params& params, const Target&) const override {
    return static_cast<int>(params.at("tile_keys") * (params.at("stages") + 1));
  }

  int resident_blocks(const Shape& shape, const Params& params, const Target& target) const override {
    return std::clamp(target.shared_bytes / layout_of(shape, params).shared_bytes(), 1, 2);
  }
};

}  // namespace

const Tiling& matrix_tiling() {
  static const MatrixTiling kTiling;
  return kTiling;
}

}  // namespace tilewright::attention
