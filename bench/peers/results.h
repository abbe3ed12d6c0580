#pragma once

#include <list>
#include <span>
#include <string>
#include <vector>

#include "bench/peers/comparison.h"
#include "bench/peers/suite.h"

namespace tilewright::peers {

struct ProblemResult {
  std::string not_run = "the run did not reach it";  // empty once it has
  int copies = 0;
  std::vector<Outcome> outcomes;
};

// The text of peers.json, which docs/guide/benchmarks.md describes. `results` has one for each entry of the suite.
std::string results_json(const DeviceInfo& device, const std::list<Implementation>& roster,
                         std::span<const Entry> suite, std::span<const ProblemResult> results);

}  // namespace tilewright::peers
