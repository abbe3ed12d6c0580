#pragma once

#include "templates/common/wave.h"
#include "templates/hopper/layout.h"

namespace tw {

// A wait that lasts seconds ends the launch, so that a wrong kernel fails and doesn't hang the card. Every build has
// the limit, and so the binary that the tuner verifies is the one that serves.
TW_DEVICE void wait_for_phase(uint64* barrier, int parity) {
  constexpr uint32 kLimitNs = 4'000'000'000;
  // The clock also runs while another process has the card, which must not count.
  constexpr uint32 kLongestTryNs = 10'000'000;
  if (mbarrier_try_wait(barrier, parity)) return;
  uint32 before = clock_ns();
  for (uint32 waited = 0; !mbarrier_try_wait(barrier, parity);) {
    const uint32 now = clock_ns();
    waited += min(now - before, kLongestTryNs);
    before = now;
    if (waited > kLimitNs) trap();
  }
}

// One arrival on behalf of the whole wave.
TW_DEVICE void wave_arrive(uint64* barrier) {
  wave_barrier();
  if (lane_index() == 0) mbarrier_arrive(barrier);
}

// A position in a ring of slots of shared memory, whose mbarriers lie at `Offset`. Each slot is in turn filled and
// used. A wait can only tell one lap from the next, so a wave that waits for a slot must do so on every lap.
template <int Offset, int Slots>
class Ring {
 public:
  // By one thread, before the block's first barrier. The counts are arrivals in each lap.
  static TW_DEVICE void init(int fills, int releases) {
    for (int slot = 0; slot < Slots; ++slot) {
      mbarrier_init(barriers() + slot, fills);
      mbarrier_init(barriers() + Slots + slot, releases);
    }
  }

  TW_DEVICE int slot() const { return slot_; }
  TW_DEVICE void advance() {
    if (++slot_ < Slots) return;
    slot_ = 0;
    lap_ ^= 1;
  }
  TW_DEVICE Ring next() const {
    Ring ring = *this;
    ring.advance();
    return ring;
  }

  TW_DEVICE void wait_until_free() const { wait_for_phase(free_barrier(), lap_ ^ 1); }
  // TMA reports its bytes here. They are announced by an arrival of their own.
  TW_DEVICE uint64* full_barrier() const { return barriers() + slot_; }
  TW_DEVICE void publish() const { wave_arrive(full_barrier()); }

  TW_DEVICE void wait_until_full() const { wait_for_phase(full_barrier(), lap_); }
  // In a cluster, each block also fills the others' slots, so all of them are told.
  TW_DEVICE void release() const {
    if constexpr (kClusterBlocks == 1) {
      wave_arrive(free_barrier());
    } else {
      wave_barrier();
      if (lane_index() < kClusterBlocks) mbarrier_arrive_in(free_barrier(), lane_index());
    }
  }

 private:
  static TW_DEVICE uint64* barriers() { return reinterpret_cast<uint64*>(shared_memory() + Offset); }
  TW_DEVICE uint64* free_barrier() const { return barriers() + Slots + slot_; }

  int slot_ = 0;
  int lap_ = 0;
};

}  // namespace tw
