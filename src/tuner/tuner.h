#pragma once

#include <filesystem>
#include <vector>

#include "ops/runtime.h"
#include "tuner/schedule.h"
#include "tuner/search.h"
#include "tuner/workload.h"

namespace tilewright::tuner {

// Tunes one bucket at a time, and stores each result as soon as it has it. On `emu` it only verifies.
class Tuner {
 public:
  explicit Tuner(Runtime& runtime) : runtime_(runtime), workload_(runtime.device()) {}

  bool measures() const { return runtime_.info().platform != Platform::emu; }

  // Heaviest first, and those that already have an entry last, so that a second run goes on where the first ran out.
  // Throws if a result could not be stored, before any time is spent on it.
  std::vector<Task> order(std::vector<Task> tasks) const;

  struct Outcome {
    SearchResult result;
    std::filesystem::path file;  // empty if nothing was stored
  };
  Outcome tune(const Problem& problem, const Allowance& allowance);

 private:
  std::vector<Candidate> tuned_candidates(const Problem& problem) const;

  Runtime& runtime_;
  Workload workload_;
};

}  // namespace tilewright::tuner
