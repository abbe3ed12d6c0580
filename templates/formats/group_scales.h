#pragma once

#include "templates/common/memory.h"
#include "templates/common/pairs.h"
#include "templates/formats/format.h"

// The types of scale that 4-bit weights have. From the scales of adjacent rows, as they lie in memory, each gives
//
//   value(scales, row)   one in FP32
//   pair(scales, i)      those of rows 2 * i and 2 * i + 1 in T, if kFitsType
namespace tw {

template <ScaleType Type, class T>
struct GroupScale;

template <class T>
struct GroupScale<ScaleType::half, T> {
  static constexpr int kBytes = 2;
  static constexpr bool kFitsType = true;
  static constexpr bool kExactProducts = false;  // with 4-bit elements, in T

  template <int Bytes>
  static TW_DEVICE float value(const Words<Bytes>& scales, int row) {
    return to_float(element_of<T>(scales, row));
  }
  template <int Bytes>
  static TW_DEVICE uint32 pair(const Words<Bytes>& scales, int i) {
    return scales.word[i];
  }
};

// Two adjacent bytes of four, as bytes 1 and 3. The others are zero.
TW_DEVICE uint32 spread_bytes(uint32 four, int upper) {
  return upper == 0 ? permute_bytes<0x1404>(four, 0) : permute_bytes<0x3424>(four, 0);
}

template <class T>
struct GroupScale<ScaleType::e4m3fn, T> {
  static constexpr int kBytes = 1;
  static constexpr bool kFitsType = true;
  static constexpr bool kExactProducts = true;

  template <int Bytes>
  static TW_DEVICE float value(const Words<Bytes>& scales, int row) {
    const uint32 both = GroupScale<ScaleType::e4m3fn, fp16>::pair(scales, row / 2);
    return fp16_to_float(static_cast<uint16>(both >> row % 2 * 16));
  }
  template <int Bytes>
  static TW_DEVICE uint32 pair(const Words<Bytes>& scales, int i) {
    const uint32 bytes = spread_bytes(scales.word[i / 2], i % 2);
    if constexpr (kSame<T, fp16> && kConvertsE4m3fn) {
      return upcast_e4m3fn_pair(scales.word[i / 2] >> i % 2 * 16);
    } else if constexpr (kSame<T, fp16>) {
      return fp8_pair_to_fp16<e4m3fn>(bytes);
    } else {
      // As for fp16. Only the NaN carries out of its magnitude, and then fills the rest of the exponent.
      const uint32 magnitudes = bytes >> 4 & 0x07f007f0U;
      const uint32 small = ((magnitudes + 0x00100010U) & 0x08000800U) * 15 + magnitudes;
      return multiply_pairs<T>(select_bits(kPairSigns, bytes, small),
                               power_of_two_pair<T>(kExponentBias<T> - kFp8Bias<e4m3fn>));
    }
  }
};

// The byte is the exponent of an FP32 or a bf16. So 0 counts as zero and not as 2^-127, and 255 is infinity, until
// adding its product with zero makes it a NaN.
template <class T>
struct GroupScale<ScaleType::ue8m0, T> {
  static constexpr int kBytes = 1;
  static constexpr bool kFitsType = kSame<T, bf16>;
  static constexpr bool kExactProducts = kFitsType;

  template <int Bytes>
  static TW_DEVICE float value(const Words<Bytes>& scales, int row) {
    const float power = float_from_bits((scales.word[row / 4] >> row % 4 * 8 & 0xffU) << 23);
    return power * 0.0F + power;
  }
  template <int Bytes>
  static TW_DEVICE uint32 pair(const Words<Bytes>& scales, int i) {
    const uint32 powers = spread_bytes(scales.word[i / 2], i % 2) >> 1;
    return fma_pairs<T>(powers, 0, powers);
  }
};

}  // namespace tw
