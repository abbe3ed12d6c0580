#pragma once

#include <vector>

#include "engine/runner.h"
#include "engine/scheduler.h"

namespace tilewright {

struct Start {
  RequestId request = 0;
  int64_t cached_tokens = 0;  // found in the prefix cache, and so not computed
};

struct StepResult {
  std::vector<Start> started;   // the requests that had their first step; again after a preemption
  std::vector<Output> outputs;  // none, if the step held only the inner chunk of a prompt
  std::vector<PromptScores> prompt_scores;
};

// Generates tokens for many requests at once. Its owner drives it from one thread, a step at a time, and may add and
// cancel requests between steps. It deals in ids: text is the owner's business.
class Engine {
 public:
  // Downloads, loads and compiles all that it will ever need. `runtime` must outlive it.
  Engine(Runtime& runtime, ModelFiles& files, const ModelConfig& config, const EngineLimits& limits);

  // Resolved.
  const EngineLimits& limits() const { return runner_.limits(); }

  // Throws `invalid_input` for a bad request, which affects no other.
  RequestId add(Request request);
  void cancel(RequestId id) { scheduler_.cancel(id); }

  bool idle() const { return scheduler_.idle(); }
  StepResult step();

 private:
  int64_t vocabulary_;
  std::vector<TokenId> end_tokens_;
  Runner runner_;
  Scheduler scheduler_;
};

}  // namespace tilewright
