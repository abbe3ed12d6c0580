#pragma once

#include <optional>
#include <vector>

#include "engine/runner.h"
#include "engine/scheduler.h"

namespace tilewright {

struct Start {
  RequestId request = 0;
  int64_t cached_tokens = 0;  // found in the prefix cache, and so not computed
};

struct StepResult {
  std::vector<Start> started;   // the requests that began their first step; again after a preemption
  std::vector<Output> outputs;  // none, if the step held only the inner chunk of a prompt
  std::vector<PromptScores> prompt_scores;
};

// Generates tokens for many requests at once. Its owner drives it from one thread, a step at a time, and may add and
// cancel requests between steps. It deals in ids: text is the owner's business.
class Engine {
 public:
  // Downloads, loads, compiles and captures all that it will ever need. `runtime` must outlive it.
  Engine(Runtime& runtime, ModelFiles& files, const ModelConfig& config, const EngineLimits& limits,
         const RunOptions& options = {});

  // Resolved, with the pages that fit.
  const EngineLimits& limits() const { return runner_.limits(); }
  const Runner& runner() const { return runner_; }
  // Those that only the prefix cache keeps count as free.
  int64_t free_pages() const { return scheduler_.free_pages(); }
  // The requests that are not waiting for their turn.
  int64_t running() const { return scheduler_.running(); }
  // Since start-up.
  int64_t preemptions() const { return scheduler_.preemptions(); }
  // Drops the prefixes that no running request shares.
  void flush_cache() { scheduler_.flush_cache(); }
  // Graphs can be turned on only if they were at start-up.
  void set_pacing(const Pacing& pacing);

  // Throws `invalid_input` for a bad request, which affects no other.
  RequestId add(Request request);
  // Frees its pages at once, and it has no more outputs.
  void cancel(RequestId id);

  bool idle() const { return scheduler_.idle(); }
  // Waits for one step. On a GPU the next one is running by then, so the owner's work until the next call is hidden.
  // Throws only if the device fails, which ends the engine's use.
  StepResult step();

 private:
  void give_back_idle_pages();

  int64_t vocabulary_;
  std::vector<TokenId> end_tokens_;
  Runner runner_;
  Scheduler scheduler_;
  std::optional<int64_t> most_idle_pages_;
  int64_t steps_in_flight_ = 1;  // at most
};

}  // namespace tilewright
