#include "ops/attention/simd/config.h"

namespace tilewright::attention::simd {

SimdConfig SimdConfig::defaults(const Shape& shape, const Target& target) {
  constexpr int kSmallHead = 64;
  constexpr int kPanelVectors = 2;
  return {.tile_rows = shape.is_decode() ? kRowUnit : 4 * kRowUnit,
          // A deterministic row's bits depend on this, so it follows from the head alone.
          .tile_keys = shape.head_dim <= kSmallHead ? 2 * kKeyUnit : kKeyUnit,
          // A panel takes as long however few of its lanes have rows, so it pays only when it is full.
          .panel_rows = kPanelVectors * target.vector_bytes / size_of(DType::fp32),
          .split_keys = 128};
}

}  // namespace tilewright::attention::simd
