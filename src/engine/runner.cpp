#include "engine/runner.h"

namespace tilewright {

Pipeline::Pipeline(const ModelConfig& config, const EngineLimits& limits, const Placement& placement)
    : blueprint(limits.resolved(config.context), config.precision, placement),
      model(config.family->build(blueprint, config)),
      sampler(blueprint, config.vocabulary),
      scorer(blueprint, config.vocabulary),
      uploader(blueprint) {}

Runner::Runner(Runtime& runtime, ModelFiles& files, const ModelConfig& config, const EngineLimits& limits)
    : pipeline_(config, limits, {runtime.info().platform}), resources_(runtime, pipeline_.blueprint, files) {}

std::vector<SampledToken> Runner::run(const Batch& batch) {
  const Step step = pipeline_.uploader.upload(batch, queue());
  pipeline_.sampler.fill_slots(batch, queue());
  logits_ = pipeline_.model->forward(step);
  pipeline_.sampler.launch(step, logits_);
  const Tensor& results = pipeline_.sampler.results();
  std::vector<int32_t> words(pipeline_.sampler.result_words(batch));
  if (words.empty()) return {};
  queue().device->copy_to_host(words.data(), results.data, words.size() * sizeof(int32_t), queue().stream);
  return pipeline_.sampler.read(batch, words);
}

}  // namespace tilewright
