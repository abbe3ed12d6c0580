#pragma once

#include <map>
#include <string>

#include "core/config.h"
#include "ops/checking/test_case.h"
#include "ops/checking/verdict.h"
#include "ops/plan.h"
#include "tuner/statistics.h"
#include "tuner/workload.h"

namespace tilewright::tuner {

// All that a search does on a device, for one problem. Only configs and numbers cross it, so it can be served from
// elsewhere. Its methods throw Error if the config doesn't compile, load or run.
class Trials {
 public:
  virtual ~Trials() = default;

  // One measurement of a launch, with cold caches.
  virtual double sample_us(const Config& config) = 0;
  // The self-check, then the reference at the problem's own size and at a ragged one.
  virtual Verdict verify(const Config& config) = 0;
};

// Runs them in this process.
class LocalTrials final : public Trials {
 public:
  // Takes over `workload` until the next load.
  LocalTrials(Runtime& runtime, Workload& workload, const Problem& problem);

  double sample_us(const Config& config) override;
  Verdict verify(const Config& config) override;

 private:
  struct Timed {
    Plan plan;
    Sampler sample;
  };

  Runtime& runtime_;
  Workload& workload_;
  Problem problem_;
  TestCase inputs_;
  std::map<std::string, Timed> timed_;  // by config
};

// A smaller size, in the same bucket if that has one, which leaves a partial tile of any even size. Zero if none is.
int64_t ragged_size(int64_t size);

}  // namespace tilewright::tuner
