#pragma once

#include <map>
#include <string>
#include <vector>

#include "plan/checking/test_case.h"
#include "plan/plan.h"
#include "tuner/statistics.h"
#include "tuner/trials.h"
#include "tuner/workload.h"

namespace tilewright::tuner {

// Runs trials in this process.
class LocalTrials final : public Trials {
 public:
  // Takes over `workload` until the next load.
  LocalTrials(Runtime& runtime, Workload& workload, const Problem& problem);

  // Throws unless the ladder would take the config. Returns the name of its compiler.
  std::string self_check(const Config& config);
  double sample_us(const Config& config) override;
  Verdict verify(const Config& config) override;

 private:
  struct Timed {
    Plan plan;
    Sampler sample;
  };

  Plan plan_of(const Config& config, bool self_check) const;

  Runtime& runtime_;
  Workload& workload_;
  Problem problem_;
  TestCase inputs_;
  std::map<std::string, Timed> timed_;  // by config
};

// Smaller sizes that leave a partial tile of any even size: the first of the bucket, and its last odd one below `size`.
// Where the bucket has no smaller size, they come from the one below.
std::vector<int64_t> ragged_sizes(int64_t size);

}  // namespace tilewright::tuner
