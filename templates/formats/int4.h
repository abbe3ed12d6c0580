#pragma once

#include "templates/common/pairs.h"

// INT4 elements. Pair j of a word is its nibbles j and j + 4; see packed_layout.h.
namespace tw {

struct Int4 {
  // The pair as subnormal fp16, which `fp16_factor` takes to the elements.
  static TW_DEVICE uint32 small_fp16(uint32 word, int j) { return word >> j / 2 * 8 & kLowNibbles << j % 2 * 4; }
  static constexpr float fp16_factor(int j) { return j % 2 == 0 ? 0x1p24F : 0x1p20F; }

  // What `pair` takes, in both halves, of a zero point: here for bytes 0 and 1 of `zeros`, or 2 and 3.
  template <class T>
  static TW_DEVICE uint32 zero_terms(uint32 zeros, int upper) {
    constexpr uint32 kHighByte = (kIntegerBase<T> >> 8 & 0xff) | 0x80;
    return upper == 0 ? permute_bytes<0x4140>(zeros, kHighByte) : permute_bytes<0x4342>(zeros, kHighByte);
  }

  // The elements less their zero point, exactly. A nibble becomes the last bits of a float whose last bit is worth one.
  template <class T>
  static TW_DEVICE uint32 pair(uint32 word, int j, uint32 zero_term) {
    if (kSame<T, bf16> || j % 2 == 0) {
      return add_pairs<T>(select_bits(kLowNibbles, word >> 4 * j, kIntegerBase<T>), zero_term);
    }
    // fp16 has room for the next nibble too, which saves a shift. Its base is 64.
    const uint32 biased = select_bits(kLowNibbles << 4, word >> j / 2 * 8, power_of_two_pair<T>(6));
    constexpr uint32 kBaseDifference = 0x63806380;  // 1024 - 64
    return add_pairs<T>(biased, add_pairs<T>(zero_term, kBaseDifference));
  }

 private:
  static constexpr uint32 kLowNibbles = 0x000f000f;
  template <class T>
  static constexpr uint32 kIntegerBase = power_of_two_pair<T>(kFractionWidth<T>);
};

}  // namespace tw
