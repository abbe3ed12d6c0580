#include "engine/runner.h"

#include <cmath>

namespace tilewright {

Pipeline::Pipeline(const ModelConfig& config, const EngineLimits& limits, const Placement& placement)
    : blueprint(limits.resolved(config.context), config.precision, placement),
      model(config.family->build(blueprint, config)),
      sampler(blueprint, config.vocabulary),
      uploader(blueprint) {}

Runner::Runner(Runtime& runtime, ModelFiles& files, const ModelConfig& config, const EngineLimits& limits)
    : pipeline_(config, limits, {runtime.info().platform}), resources_(runtime, pipeline_.blueprint, files) {}

std::vector<SampledToken> Runner::run(const Batch& batch) {
  const Step step = pipeline_.uploader.upload(batch, queue());
  logits_ = pipeline_.model->forward(step);
  std::vector<SampledToken> tokens = pipeline_.sampler(step, logits_);
  for (const SampledToken& token : tokens) {
    if (!std::isfinite(token.logprob)) {
      fail(ErrorKind::device, "the model's logits are not finite: its weights are damaged, or they overflow {}",
           name_of(pipeline_.blueprint.dtype()));
    }
  }
  return tokens;
}

}  // namespace tilewright
