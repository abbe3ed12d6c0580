#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "templates/formats/format.h"

namespace tilewright::gemm::simd {

// What a 4-bit element stands for with the default zero point, in the bits of bf16.
struct ElementTable {
  static constexpr int kElements = 16;

  template <class ValueOf>
  constexpr explicit ElementTable(const ValueOf& value_of) {
    for (int element = 0; element < kElements; ++element) {
      const uint32_t bits = std::bit_cast<uint32_t>(static_cast<float>(value_of(element))) >> 16;
      values[element] = values[element + kElements] = static_cast<uint16_t>(bits);
      low_bytes[element] = static_cast<uint8_t>(bits);
      high_bytes[element] = static_cast<uint8_t>(bits >> 8);
    }
  }

  // Twice over, for a permute that reads five bits of an index.
  alignas(64) std::array<uint16_t, 2 * kElements> values{};
  std::array<uint8_t, kElements> low_bytes{}, high_bytes{};
};

inline const ElementTable& element_table(const tw::Format& format) {
  static constexpr ElementTable kInt4([](int element) { return element - tw::kDefaultZeroPoint; });
  static constexpr ElementTable kE2m1([](int element) {
    constexpr std::array<float, 8> kMagnitudes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
    return element < std::ssize(kMagnitudes) ? kMagnitudes[element] : -kMagnitudes[element - kMagnitudes.size()];
  });
  static_assert(kInt4.low_bytes[0] == 0 && kE2m1.low_bytes[0] == 0);
  return format.element == tw::Element::e2m1 ? kE2m1 : kInt4;
}

}  // namespace tilewright::gemm::simd
