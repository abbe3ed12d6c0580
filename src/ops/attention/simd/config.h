#pragma once

#include "ops/attention/simd/block.h"
#include "plan/typed_config.h"

namespace tilewright::attention::simd {

struct SimdConfig {
  TW_PARAMETER(tile_rows, kRowUnit, 2 * kRowUnit, 4 * kRowUnit);
  TW_PARAMETER(tile_keys, kKeyUnit, 2 * kKeyUnit, kMaxTileKeys);
  TW_PARAMETER(panel_rows, 4, 8, 16, 32);  // a block with at least this many takes the panel form
  TW_PARAMETER(split_keys, 64, 128, 512);  // the minimum in a KV split

  static SimdConfig defaults(const Shape& shape, const Target& target);
};

}  // namespace tilewright::attention::simd
