#pragma once

#include "templates/common/numeric.h"
#include "templates/common/wave.h"
#include "templates/formats/fp8_scale.h"

// Quantising to block FP8; src/ops/small/block_quantize-inl.h is the host's twin.
//
// A block's scale maps its largest finite magnitude to kQuantMax. A value that is not finite becomes a NaN
// and leaves the scale alone, so it spoils no other row of a weight block.
namespace tw {

TW_DEVICE bool is_finite(float value) { return absolute(value) < infinity(); }
TW_DEVICE float finite_magnitude(float value) { return is_finite(value) ? absolute(value) : 0.0F; }

// Never below the smallest normal number, so that an all-zero block divides to zeros.
template <class Fp8>
TW_DEVICE float block_scale(float largest_magnitude, ScaleRule rule) {
  const float scale = float_max(float_max(largest_magnitude, rule.min_magnitude) / kQuantMax<Fp8>, 0x1p-126F);
  return rule.power_of_two ? float_from_bits((bits_of(scale) + kFractionBits) & ~kFractionBits) : scale;
}

template <class Fp8>
TW_DEVICE Fp8 quantized(float value, float scale) {
  return from_float<Fp8>(is_finite(value) ? value / scale : float_from_bits(0x7fc00000U));
}

// Quantises a block that lies in `Lanes` adjacent lanes, and returns its scale. The whole wave must call it.
template <int Lanes, class Fp8, int Count>
TW_DEVICE float quantize_block(const float (&values)[Count], Fp8 (&fp8)[Count], ScaleRule rule = {}) {
  static_assert(Lanes <= kWaveSize);
  float largest = 0;
  TW_UNROLL
  for (int i = 0; i < Count; ++i) largest = float_max(largest, finite_magnitude(values[i]));
  const float scale = block_scale<Fp8>(wave_max<1, Lanes>(largest), rule);
  TW_UNROLL
  for (int i = 0; i < Count; ++i) fp8[i] = quantized<Fp8>(values[i], scale);
  return scale;
}

}  // namespace tw
