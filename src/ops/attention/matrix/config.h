#pragma once

#include "ops/attention/gpu/config.h"
#include "templates/attention/matrix/layout.h"

namespace tilewright::attention {

// A MainConfig. templates/attention/matrix/kernel.h explains the parameters.
struct MatrixConfig {
  TW_PARAMETER(tile_rows, 16, 32, 64, 128, 256);
  TW_PARAMETER(tile_keys, 16, 32, 64, 128);
  TW_PARAMETER(stages, 1, 2, 3, 4);
  TW_PARAMETER(waves_rows, 1, 2, 4, 8);
  TW_PARAMETER(waves_keys, 1, 2, 4);
  TW_PARAMETER(waves_v, 1, 2, 4);

  static constexpr Tier kTier = Tier::matrix;
  using ForDecode = MatrixConfig;

  static MatrixConfig defaults(const Shape& shape, int64_t rows, const Target& target);
  std::optional<std::string> why_unsupported(const Shape& shape, const Target& target) const;
  double estimated_cycles(const Shape& shape, const Target& target) const;
  BlockTile tile(const Shape& shape, const Target& target) const;
  tw::attention::MatrixLayout layout(const Shape& shape, const Target& target) const;
  // Whether a thread lacks the registers to read its operands far ahead.
  bool is_crowded(const Shape& shape, const Target& target) const;
  KernelSource source(Spec spec, const Shape& shape, const Target& target) const;
};

// Whether the card has an instruction that upcasts the cache's FP8.
inline bool has_fp8_upcast(const Shape& shape, const Target& target) {
  return shape.kv_dtype == target.fp8_format && (target.has(Feature::fp8_conversion) || target.has(Feature::fp8_mma));
}

// The runs within a page that the rows which a wave copies make up, where it looks them up as a whole. Otherwise 0.
inline int wave_runs(const Shape& shape, const tw::attention::MatrixLayout& block, const Target& target) {
  const int rows = block.tile_keys / block.waves();
  const bool lies_in_pages = !shape.has_slots() && !shape.is_sparse();
  if (target.has(Feature::async_copy) || !lies_in_pages || shape.align != tw::kChunkBytes || rows == 0) return 0;
  if (shape.page % rows == 0) return 1;
  return !block.transposes_v && block.copy_passes() > 1 && shape.page % (rows / 2) == 0 ? 2 : 0;
}

}  // namespace tilewright::attention
