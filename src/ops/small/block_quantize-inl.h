// The host's twin of templates/formats/block_fp8.h, with the same bits. Include it as simd-inl.h says.
#if defined(TILEWRIGHT_SMALL_BLOCK_QUANTIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TILEWRIGHT_SMALL_BLOCK_QUANTIZE_INL_H
#undef TILEWRIGHT_SMALL_BLOCK_QUANTIZE_INL_H
#else
#define TILEWRIGHT_SMALL_BLOCK_QUANTIZE_INL_H
#endif

#include <algorithm>
#include <bit>
#include <limits>

#include "backends/cpu/simd-inl.h"
#include "ops/small/quant_max.h"
#include "templates/small/args.h"

HWY_BEFORE_NAMESPACE();
namespace tilewright::cpu::HWY_NAMESPACE {

HWY_INLINE auto is_finite(Floats values) {
  return hn::Lt(hn::Abs(values), splat(std::numeric_limits<float>::infinity()));
}

template <DType kType>
HWY_INLINE float largest_finite_magnitude(const void* from, int64_t count) {
  Floats largest = splat(0);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats values = load_first<kType>(static_cast<const std::byte*>(from) + i * size_of(kType), count - i);
    largest = hn::Max(largest, hn::IfThenElseZero(is_finite(values), hn::Abs(values)));
  }
  return max_of(largest);
}

HWY_INLINE float block_scale(DType fp8_type, float largest_magnitude, tw::ScaleRule rule) {
  const float ratio = std::max(largest_magnitude, rule.min_magnitude) / small::quant_max(fp8_type);
  const float scale = std::max(ratio, std::numeric_limits<float>::min());
  if (!rule.power_of_two) return scale;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(scale) + tw::kFractionBits) & ~tw::kFractionBits);
}

template <DType kType, DType kFp8Type>
HWY_INLINE void quantize_values(const void* from, int64_t count, float scale, void* fp8) {
  const Floats nan = splat(std::numeric_limits<float>::quiet_NaN());
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats values = load_first<kType>(static_cast<const std::byte*>(from) + i * size_of(kType), count - i);
    const Floats scaled = hn::IfThenElse(is_finite(values), hn::Div(values, splat(scale)), nan);
    store_first<kFp8Type>(scaled, static_cast<std::byte*>(fp8) + i, count - i);
  }
}

// Quantises a block that lies in one row, and returns its scale.
template <DType kType, DType kFp8Type>
HWY_INLINE float quantize_block(const void* from, int64_t count, void* fp8, tw::ScaleRule rule) {
  const float scale = block_scale(kFp8Type, largest_finite_magnitude<kType>(from, count), rule);
  quantize_values<kType, kFp8Type>(from, count, scale, fp8);
  return scale;
}

}  // namespace tilewright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
