#pragma once

#include "templates/common/pairs.h"

// E2M1 elements, of MXFP4 and NVFP4. Pair j of a word is its nibbles j and j + 4; see packed_layout.h.
namespace tw {

struct E2m1 {
  // The pair as fp16, which `fp16_factor` takes to the elements.
  static TW_DEVICE uint32 small_fp16(uint32 word, int j) { return widened<fp16>(word, j); }
  static constexpr float fp16_factor(int /*j*/) { return 0x1p14F; }

  // The format has no zero points.
  template <class T>
  static TW_DEVICE uint32 zero_terms(uint32 /*zeros*/, int /*upper*/) {
    return 0;
  }

  // The elements, exactly.
  template <class T>
  static TW_DEVICE uint32 pair(uint32 word, int j, uint32 /*zero_term*/) {
    return multiply_pairs<T>(widened<T>(word, j), power_of_two_pair<T>(kExponentBias<T> - 1));
  }

  // The elements over 2^(kExponentBias<T> - 1).
  //
  // With its three bits of magnitude astride the end of T's exponent, a code reads as a T that is too small by the
  // difference of the biases, the subnormal code too. Two pairs share the step that parts sign and magnitude.
  template <class T>
  static TW_DEVICE uint32 widened(uint32 word, int j) {
    constexpr int kGap = 13 - kFractionWidth<T>;
    constexpr uint32 kKept = kPairSigns | 0x70007000U >> kGap;
    // The distance of the two, at which neither's sign falls among the other's magnitude.
    constexpr int kApart = kSame<T, fp16> ? 2 : 1;
    const int upper = j | kApart;
    const int shift = 4 * (3 - upper);
    const uint32 magnitudes = shift >= kGap ? word << (shift - kGap) : word >> (kGap - shift);
    const uint32 both = select_bits(kPairSigns | kPairSigns >> 4 * kApart, word << shift, magnitudes);
    return both << 4 * (upper - j) & kKept;
  }
};

}  // namespace tw
