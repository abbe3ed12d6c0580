#pragma once

#include "templates/arch/cuda/warpgroup.h"
#include "templates/common/wave.h"

namespace tw {

// Runs a block whose first warpgroup is the producer, and whose others are consumers. One thread calls
// `init_barriers()`; then each producer wave calls `produce(wave)`, and each consumer wave `consume(warpgroup)`, both
// counted from zero. Only those two come after the PDL wait, so only they may touch global memory.
template <int ProducerRegisters, class Init, class Produce, class Consume>
TW_DEVICE void run_warp_specialized(const Init& init_barriers, const Produce& produce, const Consume& consume) {
  constexpr bool kSharesRegisters = kBlockThreads == hopper_threads(2);
  static_assert(kSharesRegisters || kBlockThreads == hopper_threads(1));

  if (thread_index() == 0) {
    init_barriers();
    fence_mbarrier_init();
  }
  kClusterBlocks > 1 ? cluster_barrier() : block_barrier();

  pdl_wait();

  // The shuffle shows the compiler that a wave's lanes agree, so that it keeps descriptors in uniform registers.
  const int wave = static_cast<int>(shuffle(static_cast<uint32>(wave_index()), 0));
  if (wave < kWarpgroupWaves) {
    if constexpr (kSharesRegisters) shrink_registers<ProducerRegisters>();
    produce(wave);
  } else {
    if constexpr (kSharesRegisters) grow_registers<consumer_registers(2, ProducerRegisters)>();
    consume(wave / kWarpgroupWaves - 1);
  }
  // A block's barriers must outlive the other blocks' arrivals.
  if constexpr (kClusterBlocks > 1) cluster_barrier();
}

}  // namespace tw
