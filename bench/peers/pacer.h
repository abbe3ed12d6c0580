#pragma once

#include <functional>

#include "bench/peers/protocol.h"

namespace tilewright::peers {

// Sizes one implementation's bursts. On a GPU, a sample counts only if the host had enqueued all of it before its first
// timed launch began, so that the cost of a call in Python or in C++ is in nobody's time.
class Pacer {
 public:
  using Timer = std::function<Timing(const Burst&)>;

  // Tries each variant, and keeps the fastest. `queued` is false where a launch runs before its call returns.
  Pacer(Timer timer, int variants, bool queued);

  // The time of one launch. Throws `unsupported` if the host can't get ahead, as when each call synchronises.
  double sample_us();
  const Burst& burst() const { return burst_; }

 private:
  void size_burst(double launch_us);

  Timer timer_;
  bool queued_;
  Burst burst_;
};

}  // namespace tilewright::peers
