#pragma once

#include "templates/common/numeric.h"

// Arithmetic on two fp16 or bf16 in a word. Only NVIDIA has it for bf16, from sm_80 on.
namespace tw {

template <class T>
constexpr int kFractionWidth = kSame<T, fp16> ? 10 : 7;
template <class T>
constexpr int kExponentBias = kSame<T, fp16> ? 15 : 127;

constexpr uint32 kPairSigns = 0x80008000;

template <class T>
constexpr uint32 power_of_two_pair(int exponent) {
  return (static_cast<uint32>(kExponentBias<T> + exponent) << kFractionWidth<T>)*0x10001U;
}

template <class T>
TW_DEVICE uint32 add_pairs(uint32 a, uint32 b) {
  return fma_pairs<T>(a, power_of_two_pair<T>(0), b);
}

// Adding -0 changes nothing, not even the sign of a zero.
template <class T>
TW_DEVICE uint32 multiply_pairs(uint32 a, uint32 b) {
  if constexpr (kSame<T, fp16>) {
    return multiply_fp16x2(a, b);
  } else {
    return fma_pairs<T>(a, b, kPairSigns);
  }
}

}  // namespace tw
