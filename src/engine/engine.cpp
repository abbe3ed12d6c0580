#include "engine/engine.h"

#include <utility>

namespace tilewright {

Engine::Engine(Runtime& runtime, ModelFiles& files, const ModelConfig& config, const EngineLimits& limits)
    : vocabulary_(config.vocabulary),
      end_tokens_(read_end_tokens(files, config)),
      runner_(runtime, files, config, limits),
      scheduler_(runner_.limits(), end_tokens_) {}

RequestId Engine::add(Request request) {
  check_request(request, vocabulary_, limits().context);
  return scheduler_.add(std::move(request));
}

StepResult Engine::step() {
  StepResult result;
  const Batch& batch = scheduler_.schedule();
  if (batch.empty()) return result;
  for (const BatchItem& item : batch) {
    if (item.starts) result.started.push_back({item.request, item.first_position});
  }
  const std::vector<SampledToken> tokens = runner_.run(batch);
  result.prompt_scores = runner_.score_prompts(batch);
  result.outputs = scheduler_.commit(tokens);
  return result;
}

}  // namespace tilewright
