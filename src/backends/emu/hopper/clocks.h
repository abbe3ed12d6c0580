#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "backends/emu/fault.h"

namespace tilewright::emu {

// A time in the life of an agent, which is one of four things:
// - a thread, numbered as its fiber, whose tick rises each time that it tells others what it has done;
// - the wgmmas of a wave, whose tick is the number of their group;
// - the TMA stores of a thread, likewise;
// - an mbarrier, whose tick is the count of phases that have ended. TMA's writes belong to it.
struct Moment {
  int agent = 0;
  int32_t tick = 0;
};

constexpr int32_t kNever = INT32_MAX;

// The latest tick of each agent that is known to have happened.
class Clock {
 public:
  int32_t tick_of(int agent) const { return agent < std::ssize(ticks_) ? ticks_[agent] : 0; }
  bool has(Moment moment) const { return tick_of(moment.agent) >= moment.tick; }
  void add(Moment moment);
  void add(const Clock& other);

 private:
  std::vector<int32_t> ticks_;
};

// Never changed, so that the threads that have learned the same things share one.
using SharedClock = std::shared_ptr<const Clock>;

// Collects what threads have done as they come to a barrier.
struct Arrivals {
  Clock clock;
  SharedClock last_added;
};

// Happens-before within one cluster, by vector clocks.
class Clocks {
 public:
  void begin(int blocks, int block_threads);

  int block_threads() const { return block_threads_; }
  int wgmma_agent(int fiber) const { return static_cast<int>(threads_.size()) + fiber / kHopperWaveSize; }
  int add_agent() { return agents_++; }

  Moment now(int fiber) const { return {fiber, threads_[fiber].tick}; }
  // What the thread has heard from others.
  const Clock& heard_by(int fiber) const { return *threads_[fiber].heard; }

  // Whether `moment` happens before whatever the thread does next.
  bool knows(int fiber, Moment moment) const {
    const Thread& thread = threads_[fiber];
    if (moment.agent == fiber) return moment.tick <= thread.tick;
    return thread.heard->has(moment) || (moment.agent == wgmma_agent(fiber) && moment.tick <= thread.groups_done);
  }
  bool anyone_knows(int rank, Moment moment) const;

  int32_t groups_done(int fiber) const { return threads_[fiber].groups_done; }
  void finish_groups(int fiber, int32_t count);

  void release(int fiber, Arrivals& arrivals);
  void acquire(int fiber, const SharedClock& news);
  // A barrier among a run of threads.
  void synchronise(int first_fiber, int count);

 private:
  struct Thread {
    SharedClock heard;
    int32_t tick = 1;
    int32_t groups_done = 0;  // of wgmma, that it has waited for
  };
  struct Sum {
    SharedClock heard, news, result;
  };

  int block_threads_ = 0;
  int agents_ = 0;
  std::vector<Thread> threads_;
  Sum last_sum_;  // the next lane is likely to need the same
};

}  // namespace tilewright::emu
