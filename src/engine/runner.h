#pragma once

#include <memory>
#include <vector>

#include "engine/batch.h"
#include "engine/models/model.h"
#include "engine/resources.h"
#include "engine/sampling/prompt_scorer.h"
#include "engine/sampling/sampler.h"

namespace tilewright {

// All that a step launches on one rank, described without a device or weights.
struct Pipeline {
  Pipeline(const ModelConfig& config, const EngineLimits& limits, const Placement& placement);

  Blueprint blueprint;
  std::unique_ptr<Model> model;
  Sampler sampler;
  PromptScorer scorer;
  StepUploader uploader;
};

// A model on a device, which runs the batches that a scheduler makes. Building it does all the loading and compiling.
class Runner {
 public:
  Runner(Runtime& runtime, ModelFiles& files, const ModelConfig& config, const EngineLimits& limits);

  // Resolved.
  const EngineLimits& limits() const { return pipeline_.blueprint.limits(); }
  const Queue& queue() const { return resources_.queue(); }

  // A token for each item that samples, in order.
  std::vector<SampledToken> run(const Batch& batch);
  // What the last batch's tokens were drawn from: fp32 [items that sample, vocabulary], on the device.
  const Tensor& logits() const { return logits_; }
  // Scores the prompts' tokens in the batch that has just run. If there are any, that waits, and overwrites logits().
  std::vector<PromptScores> score_prompts(const Batch& batch) const {
    return pipeline_.scorer(batch, *pipeline_.model, queue());
  }

 private:
  Pipeline pipeline_;
  Resources resources_;
  Tensor logits_;
};

}  // namespace tilewright
