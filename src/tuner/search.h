#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/clock.h"
#include "tuner/search_space.h"
#include "tuner/trials.h"

namespace tilewright::tuner {

// Times are on the clock.
struct Allowance {
  Clock clock = steady_seconds;
  double share_ends = 0;      // this problem's part of the budget, which it overruns only to try a useful few
  double budget_ends = 0;     // no step begins that is expected to end later
  double verify_seconds = 0;  // what one Trials::verify is expected to take
};

struct Rejection {
  Config config;
  std::string reason;
};

struct SearchResult {
  // Absent if time ran out before there was anything to say.
  std::optional<Config> config;
  double time_us = 0;
  double default_us = 0;
  int candidates = 0;               // that were tried, with the default
  std::vector<Rejection> rejected;  // those that failed to run, or gave wrong results
  double verify_seconds = 0;        // what the last successful Trials::verify took, or zero
};

// Valid configs to start a search from.
struct Starts {
  // Without the invalid ones among `seeds`, which are the winners of nearby problems.
  Starts(const SearchSpace& space, const std::vector<Config>& seeds);

  std::vector<Config> certain;    // the seeds and each kernel's default
  std::vector<Config> suggested;  // by the cost models

  std::vector<Config> all() const;
  void remove(const Config& config);
};

// Climbs from the default and from `starts` to the fastest config that it can find. That one is the result if it beats
// the default beyond noise; otherwise the default is. The result has passed verification. Throws if the default fails
// to run, or if nothing passes.
SearchResult search(const SearchSpace& space, Trials& trials, const Config& default_config, const Starts& starts,
                    const Allowance& allowance);

// For a device that gives no timings: verifies the configs that `search` would try first, the default among them.
SearchResult verify_candidates(const SearchSpace& space, Trials& trials, const Config& default_config,
                               const Starts& starts, const Allowance& allowance);

}  // namespace tilewright::tuner
