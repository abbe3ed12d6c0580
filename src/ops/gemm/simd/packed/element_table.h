#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "templates/formats/format.h"

namespace tilewright::gemm::simd {

// What a 4-bit element stands for, in the bits of bf16.
struct ElementTable {
  static constexpr int kElements = 16;

  template <class ValueOf>
  constexpr explicit ElementTable(const ValueOf& value_of) {
    for (int index = 0; index < 2 * kElements; ++index) {
      values[index] = static_cast<uint16_t>(std::bit_cast<uint32_t>(static_cast<float>(value_of(index))) >> 16);
    }
    for (int index = 0; index < kElements; ++index) {
      low_bytes[index] = static_cast<uint8_t>(values[index]);
      high_bytes[index] = static_cast<uint8_t>(values[index] >> 8);
    }
  }

  // By five bits. With stored zero points, those are a signed difference; otherwise the fifth is ignored.
  alignas(64) std::array<uint16_t, 2 * kElements> values{};
  std::array<uint8_t, kElements> low_bytes{}, high_bytes{};
};

inline const ElementTable& element_table(const tw::Format& format) {
  constexpr int kCount = ElementTable::kElements;
  static constexpr ElementTable kInt4([](int index) { return index % kCount - tw::kDefaultZeroPoint; });
  static constexpr ElementTable kDifferences([](int index) { return index < kCount ? index : index - 2 * kCount; });
  static constexpr ElementTable kE2m1([](int index) {
    constexpr std::array<float, kCount / 2> kMagnitudes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
    return kMagnitudes[index % kMagnitudes.size()] * (index % kCount < kCount / 2 ? 1.0f : -1.0f);
  });
  static_assert(kInt4.low_bytes[0] == 0 && kDifferences.low_bytes[0] == 0 && kE2m1.low_bytes[0] == 0);
  if (format.element == tw::Element::e2m1) return kE2m1;
  return format.zeros ? kDifferences : kInt4;
}

}  // namespace tilewright::gemm::simd
