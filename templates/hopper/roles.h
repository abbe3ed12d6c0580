#pragma once

#include "templates/common/wave.h"
#include "templates/hopper/layout.h"

namespace tw {

// Runs a block whose first warpgroup copies while the others compute. One thread calls `init_barriers()`; then each
// copying wave calls `copy(wave)`, and each computing wave `compute(group)`, both counted from zero. Only
// those two come after the stream's previous kernel, so only they may touch global memory.
template <int CopyRegisters, class Init, class Copy, class Compute>
TW_DEVICE void run_roles(const Init& init_barriers, const Copy& copy, const Compute& compute) {
  constexpr bool kSharesRegisters = kBlockThreads == hopper_threads(2);
  static_assert(kSharesRegisters || kBlockThreads == hopper_threads(1));

  if (thread_index() == 0) {
    init_barriers();
    fence_mbarrier_init();
  }
  kClusterBlocks > 1 ? cluster_barrier() : block_barrier();

  await_earlier_kernel();

  // The shuffle shows the compiler that a wave's lanes agree, so that it keeps descriptors in uniform registers.
  const int wave = static_cast<int>(shuffle(static_cast<uint32>(wave_index()), 0));
  if (wave < kGroupWaves) {
    if constexpr (kSharesRegisters) shrink_registers<CopyRegisters>();
    copy(wave);
  } else {
    if constexpr (kSharesRegisters) grow_registers<compute_registers(2, CopyRegisters)>();
    compute(wave / kGroupWaves - 1);
  }
  // A block's barriers must outlive the other blocks' arrivals.
  if constexpr (kClusterBlocks > 1) cluster_barrier();
}

}  // namespace tw
