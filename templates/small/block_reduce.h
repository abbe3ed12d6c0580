#pragma once

#include "templates/common/numeric.h"
#include "templates/common/wave.h"
#include "templates/small/args.h"

// Reductions over a whole block, in a fixed order. Every thread must call them, and all get the same bits. They use
// the first kReductionBytes of shared memory.
namespace tw {

template <class T, class Combine>
TW_DEVICE T combine_waves(T of_wave, const Combine& combine) {
  static_assert(kBlockWaves * sizeof(T) <= kReductionBytes);
  T* slots = reinterpret_cast<T*>(shared_memory());
  if (lane_index() == 0) slots[wave_index()] = of_wave;
  block_barrier();
  T result = slots[0];
  for (int wave = 1; wave < kBlockWaves; ++wave) result = combine(result, slots[wave]);
  // The next reduction writes the same slots.
  block_barrier();
  return result;
}

TW_DEVICE float block_sum(float value) {
  return combine_waves(wave_sum(value), [](float a, float b) { return a + b; });
}

TW_DEVICE float block_max(float value) {
  return combine_waves(wave_max(value), [](float a, float b) { return float_max(a, b); });
}

}  // namespace tw
