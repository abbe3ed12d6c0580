#include "backends/emu/hopper/clocks.h"

#include <algorithm>

namespace tilewright::emu {

void Clock::add(Moment moment) {
  if (moment.agent >= std::ssize(ticks_)) ticks_.resize(moment.agent + 1);
  ticks_[moment.agent] = std::max(ticks_[moment.agent], moment.tick);
}

void Clock::add(const Clock& other) {
  const size_t count = other.ticks_.size();
  if (count > ticks_.size()) ticks_.resize(count);
  int32_t* ours = ticks_.data();
  const int32_t* theirs = other.ticks_.data();
#pragma omp simd
  for (size_t i = 0; i < count; ++i) ours[i] = ours[i] < theirs[i] ? theirs[i] : ours[i];
}

void Clocks::begin(int blocks, int block_threads) {
  block_threads_ = block_threads;
  const int threads = blocks * block_threads;
  threads_.assign(threads, {std::make_shared<const Clock>()});
  agents_ = threads + threads / kHopperWaveSize;
}

bool Clocks::anyone_knows(int rank, Moment moment) const {
  for (int thread = 0; thread < block_threads_; ++thread) {
    if (knows(rank * block_threads_ + thread, moment)) return true;
  }
  return false;
}

void Clocks::finish_groups(int fiber, int32_t count) {
  threads_[fiber].groups_done = std::max(threads_[fiber].groups_done, count);
}

void Clocks::release(int fiber, Arrivals& arrivals) {
  Thread& thread = threads_[fiber];
  if (arrivals.last_added != thread.heard) {
    arrivals.clock.add(*thread.heard);
    arrivals.last_added = thread.heard;
  }
  arrivals.clock.add({wgmma_agent(fiber), thread.groups_done});
  arrivals.clock.add({fiber, thread.tick++});
}

void Clocks::acquire(int fiber, const SharedClock& news) {
  SharedClock& heard = threads_[fiber].heard;
  if (last_sum_.heard != heard || last_sum_.news != news) {
    auto result = std::make_shared<Clock>(*news);
    result->add(*heard);
    last_sum_ = {heard, news, std::move(result)};
  }
  heard = last_sum_.result;
}

void Clocks::synchronise(int first_fiber, int count) {
  Arrivals arrivals;
  for (int fiber = first_fiber; fiber < first_fiber + count; ++fiber) release(fiber, arrivals);
  const auto result = std::make_shared<const Clock>(std::move(arrivals.clock));
  for (int fiber = first_fiber; fiber < first_fiber + count; ++fiber) threads_[fiber].heard = result;
}

}  // namespace tilewright::emu
