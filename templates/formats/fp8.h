#pragma once

#include "templates/common/types.h"

// Both FP8 formats in integer arithmetic, so that either works on any card.
//
//             bias  maximum  NaN
//   e4m3fn    7     448      0x7f, 0xff
//   e4m3fnuz  8     240      0x80
namespace tw {

template <class T>
constexpr float kFp8Maximum = kSame<T, e4m3fn> ? 448.0F : 240.0F;
template <class T>
constexpr int kFp8Bias = kSame<T, e4m3fn> ? 7 : 8;

// Upcasts bytes 1 and 3 of `bytes` to a pair of fp16, exactly. The other two bytes are ignored.
template <class T>
TW_DEVICE uint32 fp8_pair_to_fp16(uint32 bytes) {
  const uint32 signs = bytes & 0x80008000U;
  // In these positions the bits read as an fp16 that is too small by the difference of the biases.
  uint32 magnitudes = (bytes & 0x7f007f00U) >> 1;
  if constexpr (kSame<T, e4m3fn>) {
    // Only the all-ones code carries into the top exponent bit, which makes it an fp16 NaN.
    magnitudes |= (magnitudes + 0x00800080U) & 0x40004000U;
  } else {
    const uint32 sign_only = signs & ~(magnitudes + 0x7f807f80U);
    magnitudes |= sign_only - (sign_only >> 6);
  }
  constexpr uint32 kBiasCorrection = static_cast<uint32>(15 + 15 - kFp8Bias<T>) << 10;
  return multiply_fp16x2(signs | magnitudes, kBiasCorrection << 16 | kBiasCorrection);
}

template <class T>
TW_DEVICE T float_to_fp8(float value) {
  constexpr bool kFn = kSame<T, e4m3fn>;
  const uint32 magnitude_bits = bits_of(value) & 0x7fffffffU;
  if (magnitude_bits > 0x7f800000U) return {kFn ? uint8{0x7f} : uint8{0x80}};

  const float magnitude = float_min(float_from_bits(magnitude_bits), kFp8Maximum<T>);
  constexpr float kSmallestNormal = kFn ? 0x1p-6F : 0x1p-7F;
  uint32 code;
  if (magnitude < kSmallestNormal) {
    // The last bit of this float is worth the smallest subnormal, so the addition does the rounding.
    constexpr float kRounder = kSmallestNormal * 0x1p20F;
    code = bits_of(magnitude + kRounder) - bits_of(kRounder);
  } else {
    const uint32 bits = bits_of(magnitude);
    code = ((bits + 0x7ffffU + ((bits >> 20) & 1)) >> 20) - ((127 - kFp8Bias<T>) << 3);
  }
  const bool negative = (bits_of(value) >> 31) != 0 && (kFn || code != 0);
  return {static_cast<uint8>(negative ? code | 0x80U : code)};
}

}  // namespace tw
