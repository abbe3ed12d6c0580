#include "engine/engine.h"

#include <utility>

#include "engine/host_memory.h"

namespace tilewright {

Engine::Engine(Runtime& runtime, ModelFiles& files, const ModelConfig& config, const EngineLimits& limits,
               const RunOptions& options)
    : vocabulary_(config.vocabulary),
      end_tokens_(read_end_tokens(files, config)),
      runner_(runtime, files, config, limits, options),
      scheduler_(runner_.limits(), end_tokens_) {
  // A GPU's cache has its memory from the start, so there nothing is gained by evicting early.
  if (!runner_.is_on_gpu()) {
    most_idle_pages_ = most_idle_pages(runner_.blueprint(), runner_.queue().workspace_bytes, options.idle_cache_mb);
  }
  set_pacing(options.pacing);
}

void Engine::set_pacing(const Pacing& pacing) {
  runner_.replay_graphs(pacing.graphs);
  steps_in_flight_ = pacing.overlap && runner_.is_on_gpu() ? kMostStepsInFlight : 1;
}

RequestId Engine::add(Request request) {
  check_request(request, vocabulary_, limits().context);
  return scheduler_.add(std::move(request));
}

void Engine::cancel(RequestId id) {
  scheduler_.cancel(id);
  give_back_idle_pages();
}

StepResult Engine::step() {
  StepResult result;
  while (scheduler_.steps_in_flight() < steps_in_flight_) {
    const Batch& batch = scheduler_.schedule();
    if (batch.empty()) break;
    for (const BatchItem& item : batch) {
      if (item.starts) result.started.push_back({item.request, item.first_position});
    }
    runner_.start(batch);
    for (PromptScores& scores : runner_.score_prompts(batch)) result.prompt_scores.push_back(std::move(scores));
  }
  if (scheduler_.steps_in_flight() > 0) result.outputs = scheduler_.commit(runner_.finish());
  give_back_idle_pages();
  return result;
}

void Engine::give_back_idle_pages() {
  if (!most_idle_pages_) return;
  for (const Range pages : scheduler_.trim_pages(*most_idle_pages_)) give_back_pages(runner_.blueprint(), pages);
}

}  // namespace tilewright
