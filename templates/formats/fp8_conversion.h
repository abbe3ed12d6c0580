#pragma once

#include "templates/common/types.h"

// From one FP8 format to the other, for host and device. The same bits are worth half as much in e4m3fnuz.
namespace tw {

// What the scale is multiplied by when the codes are converted.
template <class From, class To>
constexpr float kScaleFactor = kSame<From, e4m3fn> && kSame<To, e4m3fnuz> ? 2.0F : 1.0F;

template <class From, class To>
constexpr uint8 converted_code(uint8 code) {
  const uint8 magnitude = code & 0x7f;
  if constexpr (kSame<From, To>) {
    return code;
  } else if constexpr (kSame<To, e4m3fnuz>) {
    // The bits stay, which is exact. Only NaN and negative zero have other codes.
    return magnitude == 0x7f ? 0x80 : magnitude == 0 ? 0 : code;
  } else {
    // The value stays, because the bits of 240 would be NaN. That is one step down in the exponent, or, in the two
    // lowest binades, half the code, rounded to even.
    const uint8 step = magnitude < 16 ? (magnitude + 1 - (magnitude >> 1 & 1)) >> 1 : 8;
    return code == 0x80 ? 0x7f : code - step;
  }
}

}  // namespace tw
