#pragma once

#include <functional>
#include <span>

#include "core/config.h"
#include "plan/checking/verdict.h"

namespace tilewright::tuner {

// Seconds since any fixed moment.
using Clock = std::function<double()>;

// All that a search does on a device, for one problem. Its methods throw Error if the config doesn't compile, load or
// run.
class Trials {
 public:
  virtual ~Trials() = default;

  // One measurement of a launch, with cold caches. A config's first may include warming up.
  virtual double sample_us(const Config& config) = 0;
  // The self-check, then the reference at the problem's own size and at ragged ones.
  virtual Verdict verify(const Config& config) = 0;

  // Says what will be tried next, soonest first, so that it can be compiled meanwhile.
  virtual void prefetch(std::span<const Config> /*configs*/) {}
  // Whether a trial would start without waiting for a compiler.
  virtual bool is_ready(const Config& /*config*/) { return true; }
};

}  // namespace tilewright::tuner
