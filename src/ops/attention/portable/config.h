#pragma once

#include "ops/attention/gpu/config.h"

namespace tilewright::attention {

// A MainConfig. It is the last resort, so it takes every problem and needs no cost model.
struct PortableConfig {
  TW_PARAMETER(tile_rows, 1, 2, 4, 8);

  static constexpr Tier kTier = Tier::portable;
  using ForDecode = PortableConfig;

  static PortableConfig defaults(const Shape&, int64_t rows, const Target&) { return {rows == 1 ? 1 : 4}; }
  std::optional<std::string> why_unsupported(const Shape&, const Target&) const { return {}; }
  std::optional<double> estimated_cycles(const Shape&, const Target&) const { return {}; }
  // A block is a single wave, with a lane for each key.
  BlockTile tile(const Shape&, const Target& target) const {
    return {.rows = tile_rows, .keys = target.wave_size, .stages = 1, .resident = 16};
  }
  KernelSource source(Spec spec, const Shape& shape, const Target& target) const;
};

}  // namespace tilewright::attention
