#pragma once

#include "templates/formats/e2m1.h"
#include "templates/formats/group_scales.h"
#include "templates/formats/int4.h"

// The dequantising step of 4-bit weights: from a word of packed_layout.h to the pairs that a matrix unit takes.
namespace tw {

// For one group of `Rows` rows (1, 2 or 4) in the format Spec::kWeights, which become Spec::In. A kernel multiplies
// either by `scaled` weights, or by `unscaled` ones and then the group's accumulators by `scale`. Row scales are left
// to the epilogue. Arguments other than words must be constants once loops are unrolled.
//
// Without `HasBf16Fma`, bf16 is made in FP32. A scale above 2^103 may then give infinities and NaNs.
template <class Spec, int Rows, bool HasBf16Fma = true>
class Dequantizer {
  using T = typename Spec::In;
  static constexpr bool kIsInt4 = Spec::kWeights.element == Element::int4;
  using Elements = Choose<kIsInt4, Int4, E2m1>;
  using Scale = GroupScale<Spec::kWeights.scale_type, T>;
  static constexpr bool kThroughFp32 = kSame<T, bf16> && !HasBf16Fma;
  // Not on CDNA, whose matrix unit may flush subnormals.
  static constexpr bool kFallsShort = Spec::kWeights.scale_type == ScaleType::e4m3fn && HasBf16Fma;
  static constexpr int kShortfallBits = 7;

 public:
  // Not so for MXFP4 in fp16, which lacks the range.
  static constexpr bool kCanScale = Scale::kFitsType;
  static constexpr int kScaleBytes = Scale::kBytes;

  using Scales = Words<Rows * kScaleBytes>;
  using Zeros = Words<Rows>;

  Dequantizer() = default;
  // `zeros` counts only if the format has them.
  TW_DEVICE Dequantizer(const Scales& scales, const Zeros& zeros)
      : scales_(scales), zeros_(Spec::kWeights.zeros ? zeros.word[0] : kDefaultZeroPoint * 0x01010101U) {}

  // For rows that are adjacent in memory.
  static TW_DEVICE Dequantizer load(const char* scales, const char* zeros) {
    return {load_aligned<Rows * kScaleBytes>(scales), Spec::kWeights.zeros ? load_aligned<Rows>(zeros) : Zeros{}};
  }

  TW_DEVICE float scale(int row) const { return Scale::value(scales_, row); }

  // Pair j of a word of that row, less the zero point. It is exact, and never subnormal.
  TW_DEVICE uint32 unscaled(uint32 word, int row, int j) const {
    if constexpr (kThroughFp32) {
      return through_fp32</*Exact=*/true>(word, row, j, 1.0F);
    } else {
      const uint32 terms = Elements::template zero_terms<T>(zeros_, row / 2);
      return Elements::template pair<T>(word, j, Spec::kWeights.zeros ? broadcast_half(terms, row % 2) : terms);
    }
  }

  // The same times the scale. INT4 is rounded once, and the others are exact.
  TW_DEVICE uint32 scaled(uint32 word, int row, int j) const
    requires(kCanScale)
  {
    if constexpr (kThroughFp32) {
      return through_fp32<Scale::kExactProducts>(word, row, j, scale(row));
    } else {
      return multiply_pairs<T>(unscaled(word, row, j), broadcast_half(Scale::pair(scales_, row / 2), row % 2));
    }
  }

  // `scaled` over kShortfall, for a kernel that makes that up in its accumulators. NVFP4 then takes one product, not
  // two, since T has room for its scale times the rest of the elements' factor. An fp16 may be subnormal, but is exact.
  static constexpr float kShortfall = kFallsShort ? 1 << kShortfallBits : 1;
  TW_DEVICE uint32 scaled_short(uint32 word, int row, int j) const
    requires(kCanScale)
  {
    if constexpr (kFallsShort) {
      return scaled_short_by(short_factors(row / 2), word, row, j);
    } else {
      return scaled(word, row, j);
    }
  }

  // Its two steps, for lanes that share the first. The factors are those of rows 2 * i and 2 * i + 1.
  TW_DEVICE uint32 short_factors(int i) const
    requires(kFallsShort)
  {
    return multiply_pairs<T>(Scale::pair(scales_, i), power_of_two_pair<T>(kExponentBias<T> - 1 - kShortfallBits));
  }
  static TW_DEVICE uint32 scaled_short_by(uint32 factors, uint32 word, int row, int j)
    requires(kFallsShort)
  {
    return multiply_pairs<T>(E2m1::widened<T>(word, j), broadcast_half(factors, row % 2));
  }

  // Element `i` (0 or 1) of that pair in FP32, less the zero point, times `times`. CDNA upcasts, multiplies and adds in
  // one instruction, which its compiler uses only if there is something to add.
  TW_DEVICE float element(uint32 word, int row, int j, int i, float times = 1.0F) const {
    const float small = fp16_to_float(static_cast<uint16>(Elements::small_fp16(word, j) >> 16 * i));
    const float addend = kIsInt4 ? -static_cast<float>(zeros_ >> 8 * row & 0xffU) * times : 0.0F;
    return small * (Elements::fp16_factor(j) * times) + addend;
  }

 private:
  template <bool Exact>
  TW_DEVICE uint32 through_fp32(uint32 word, int row, int j, float times) const {
    const auto in_upper_half = [&](int i) {
      const uint32 bits = bits_of(element(word, row, j, i, times));
      // To nearest even. No carry can spoil a NaN, whose lower half is empty here.
      return Exact ? bits : bits + 0x7fffU + (bits >> 16 & 1);
    };
    return high_halves(in_upper_half(0), in_upper_half(1));
  }

  Scales scales_;
  uint32 zeros_;
};

}  // namespace tw
