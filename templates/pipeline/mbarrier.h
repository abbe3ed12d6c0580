#pragma once

#include "templates/arch/cuda/warpgroup.h"
#include "templates/common/wave.h"

namespace tw {

// A wait that lasts seconds ends the launch, so that a wrong kernel fails and doesn't hang the card. Every build has
// the limit, and so the binary that the tuner verifies is the one that serves.
TW_DEVICE void wait_for_phase(uint64* barrier, int parity) {
  constexpr uint32 kLimitNs = 4'000'000'000;
  // The clock also runs while another process has the card, which must not count.
  constexpr uint32 kMaxTryNs = 10'000'000;
  if (mbarrier_try_wait(barrier, parity)) return;
  uint32 before = clock_ns();
  for (uint32 waited = 0; !mbarrier_try_wait(barrier, parity);) {
    const uint32 now = clock_ns();
    waited += min(now - before, kMaxTryNs);
    before = now;
    if (waited > kLimitNs) trap();
  }
}

// One arrival on behalf of the whole wave.
TW_DEVICE void wave_arrive(uint64* barrier) {
  wave_barrier();
  if (lane_index() == 0) mbarrier_arrive(barrier);
}

// A position in a pipeline of stages in shared memory. Each stage has a full and an empty mbarrier, from `Offset` on.
// A wait can only tell one phase from the next, so a wave that waits for a stage must do so in every phase.
template <int Offset, int Stages>
class MbarrierPipeline {
 public:
  // By one thread, before the block's first barrier. The counts are arrivals in each phase.
  static TW_DEVICE void init(int commits, int releases) {
    for (int stage = 0; stage < Stages; ++stage) {
      mbarrier_init(barriers() + stage, commits);
      mbarrier_init(barriers() + Stages + stage, releases);
    }
  }

  TW_DEVICE int stage() const { return stage_; }
  TW_DEVICE void advance() {
    if (++stage_ < Stages) return;
    stage_ = 0;
    phase_ ^= 1;
  }
  TW_DEVICE MbarrierPipeline next() const {
    MbarrierPipeline next = *this;
    next.advance();
    return next;
  }

  // The same position in another pipeline of as many stages.
  template <class Other>
  TW_DEVICE Other in() const {
    Other other;
    other.take_position(*this);
    return other;
  }

  // Whether producer_acquire would pass at once. The whole wave takes part, and agrees.
  TW_DEVICE bool is_free() const { return shuffle(mbarrier_test_wait(empty_barrier(), phase_ ^ 1) ? 1 : 0, 0) != 0; }
  TW_DEVICE void producer_acquire() const { wait_for_phase(empty_barrier(), phase_ ^ 1); }
  // TMA reports its bytes here. They are announced by an arrival of their own.
  TW_DEVICE uint64* full_barrier() const { return barriers() + stage_; }
  TW_DEVICE void producer_commit() const { wave_arrive(full_barrier()); }
  // For a producer that commits a stage after it has moved on.
  static TW_DEVICE uint64* full_barrier(int stage) { return barriers() + stage; }

  TW_DEVICE void consumer_wait() const { wait_for_phase(full_barrier(), phase_); }
  // In a cluster, each block also fills the others' stages, so all of them are told.
  TW_DEVICE void consumer_release() const {
    if constexpr (kClusterBlocks == 1) {
      wave_arrive(empty_barrier());
    } else {
      wave_barrier();
      if (lane_index() < kClusterBlocks) mbarrier_arrive_in(empty_barrier(), lane_index());
    }
  }
  // The same if `wanted`, with no branch. At one, ptxas can lose track of the A registers of the wgmmas in flight, and
  // then serialises them all.
  TW_DEVICE void consumer_release_if(bool wanted) const {
    wave_barrier();
    const bool arrives = lane_index() < (wanted ? kClusterBlocks : 0);
    if constexpr (kClusterBlocks == 1) {
      mbarrier_arrive_if(arrives, empty_barrier());
    } else {
      mbarrier_arrive_in_if(arrives, empty_barrier(), lane_index() % kClusterBlocks);
    }
  }

 private:
  template <int, int>
  friend class MbarrierPipeline;

  template <int OtherOffset>
  TW_DEVICE void take_position(const MbarrierPipeline<OtherOffset, Stages>& other) {
    stage_ = other.stage_;
    phase_ = other.phase_;
  }

  static TW_DEVICE uint64* barriers() { return reinterpret_cast<uint64*>(shared_memory() + Offset); }
  TW_DEVICE uint64* empty_barrier() const { return barriers() + Stages + stage_; }

  int stage_ = 0;
  int phase_ = 0;
};

}  // namespace tw
