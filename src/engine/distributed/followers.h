#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/run/step_outline.h"
#include "engine/weights/weight_source.h"

// Both ends of the orders that a replica's first rank gives its others.
namespace tilewright {

class Cluster;
class Runner;

struct GroupReply {
  std::vector<SampledToken> tokens;
  std::vector<PromptScores> prompt_scores;
};

// The first rank's end. With no cluster there are none, and it does nothing.
class Followers {
 public:
  explicit Followers(Cluster* cluster);
  // Lets them go.
  ~Followers();
  Followers(const Followers&) = delete;
  Followers& operator=(const Followers&) = delete;

  // These two have them call the Runner's method of that name.
  void start(std::span<const Batch* const> batches, const StepOutline& outline) const;
  void finish() const;
  // After `finish`, one for each group. It is empty for the first group, and for those without a batch in that step.
  std::vector<GroupReply> replies(const std::vector<bool>& has_batch) const;
  void give_back(int64_t group, std::span<const Range> pages) const;

 private:
  Range ranks_of(int64_t group) const { return {group * group_ranks_, group_ranks_}; }
  void post(Range ranks, const std::string& order) const;

  Cluster* cluster_;
  int64_t ranks_ = 1, group_ranks_ = 1;
};

// The other end. Returns when it is let go.
void follow(Runner& runner, Cluster& cluster);

}  // namespace tilewright
