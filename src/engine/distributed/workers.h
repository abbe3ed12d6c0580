#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/range.h"
#include "engine/run/step_shape.h"
#include "engine/schedule/cache_pools.h"

// Both ends of the commands that a replica's first rank, its driver, sends to the workers.
namespace tilewright {

class Cluster;
class ModelRunner;

struct GroupReply {
  std::vector<SampledToken> tokens;
  std::vector<PromptScores> prompt_scores;
};

// The driver's end. With no cluster there are no workers, and it does nothing.
class Workers {
 public:
  explicit Workers(Cluster* cluster);
  // Tells them to stop.
  ~Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  // These three have them call the ModelRunner's method of that name.
  void start(std::span<const Batch* const> batches, const StepMetadata& metadata) const;
  void draw(int64_t group, const TokenMasks& masks) const;
  void finish() const;
  // After `finish`, one for each group. It is empty for the first group, and for those without a batch in that step.
  std::vector<GroupReply> replies(const std::vector<bool>& has_batch) const;
  void release(int64_t group, const UnusedRuns& runs) const;

 private:
  Range ranks_of(int64_t group) const { return {group * group_ranks_, group_ranks_}; }
  void post(Range ranks, const std::string& command) const;

  Cluster* cluster_;
  int64_t ranks_ = 1, group_ranks_ = 1;
};

// A worker's end. Returns when it is told to stop.
void serve_driver(ModelRunner& runner, Cluster& cluster);

}  // namespace tilewright
