#pragma once

#include "templates/common/types.h"

namespace tw {

constexpr int kBlockWaves = kBlockThreads / kWaveSize;

TW_DEVICE int lane_index() { return thread_index() % kWaveSize; }
TW_DEVICE int wave_index() { return thread_index() / kWaveSize; }

TW_DEVICE float shuffle_xor(float value, int mask) { return float_from_bits(shuffle_xor(bits_of(value), mask)); }

// These reduce over the lanes whose indices differ only in the bits from `Lowest` up to, but without, `Limit`. All of
// those lanes get the same result.
template <int Lowest = 1, int Limit = kWaveSize>
TW_DEVICE float wave_sum(float value) {
  TW_UNROLL
  for (int mask = Lowest; mask < Limit; mask *= 2) value += shuffle_xor(value, mask);
  return value;
}

template <int Lowest = 1, int Limit = kWaveSize>
TW_DEVICE float wave_max(float value) {
  TW_UNROLL
  for (int mask = Lowest; mask < Limit; mask *= 2) value = float_max(value, shuffle_xor(value, mask));
  return value;
}

}  // namespace tw
