#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "engine/distributed/workers.h"
#include "engine/engine_status.h"
#include "engine/run/model_runner.h"
#include "engine/schedule/scheduler.h"
#include "text/grammar/vocabulary.h"

namespace tilewright {

// One copy of a model, as its first rank drives it. That rank schedules for every attention group, and tells the other
// ranks what to run. Its methods are those of Engine.
class Replica {
 public:
  Replica(Runtime& runtime, ModelFiles& files, const ModelConfig& config, const EngineLimits& limits,
          const RunOptions& options, Cluster* cluster);

  const ModelRunner& runner() const { return runner_; }
  EngineStatus status() const;
  int64_t unfinished() const;
  void flush_cache();
  void set_launch_mode(const LaunchMode& launch_mode);

  // `request` has passed check_request, and `id` is above all earlier ones.
  void add(RequestId id, Request request);
  void cancel(RequestId id);

  bool idle() const;
  StepResult step();

 private:
  StepResult run_step();
  // Returns false if there is nothing to run.
  bool start_step(StepResult& result);
  bool must_wait_for_tokens() const;
  void draw_masked();
  void finish_step(StepResult& result);
  void release_idle_caches();

  Cluster* cluster_;
  std::vector<TokenId> eos_tokens_;
  std::optional<Tokenizer> tokenizer_;
  int64_t vocabulary_size_;
  std::optional<grammar::Vocabulary> vocabulary_;  // from the first request with a grammar on
  ModelRunner runner_;
  Workers workers_;
  std::deque<Scheduler> groups_;
  std::deque<std::vector<bool>> in_flight_;  // for each step, which groups have a batch in it
  std::vector<int64_t> undrawn_groups_;      // those whose batch in the newest step awaits its masks
  std::optional<IdleLimits> idle_limits_;
  int64_t max_in_flight_ = 1;
};

}  // namespace tilewright
