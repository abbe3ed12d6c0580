#include "engine/run/runner.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/kept_team.h"
#include "engine/distributed/agreement.h"
#include "engine/distributed/cluster.h"
#include "engine/models/config_keys.h"
#include "support/log.h"

namespace tilewright {
namespace {

Placement placement_in(const Cluster* cluster, Platform platform) {
  return cluster == nullptr ? Placement{platform}
                            : Placement{platform, cluster->parallelism(), cluster->rank_in_replica()};
}

ModelConfig fitted_to_checkpoint(const ModelConfig& config, ModelFiles& files, const EngineLimits& limits,
                                 const RunOptions& options) {
  if (options.random_weights || !config.has_tied_head()) return config;
  // A fault of config.json is told before the weights are fetched.
  const Pipeline checked(config, limits, {});
  return with_stored_head(config, files);
}

std::unique_ptr<Links> connect(Cluster* cluster, Device& device, const ModelConfig& config) {
  if (cluster == nullptr) return std::make_unique<Links>();
  std::unique_ptr<Links> links = cluster->connect(device);
  require_same_on_all_ranks(*links, config.whole.dump(), "settings in config.json");
  return links;
}

}  // namespace

Pipeline::Pipeline(const ModelConfig& config, const EngineLimits& limits, const Placement& placement)
    : blueprint(limits.resolved(config.context), config.precision, placement),
      model(config.family->build(blueprint, config)),
      sampler(blueprint, config.vocabulary),
      scorer(blueprint, config.vocabulary),
      uploader(blueprint) {
  refuse_unknown_keys(config.whole);
}

Runner::Exchange::Exchange(Device& device, const Pipeline& pipeline)
    : inputs(device, pipeline.uploader.largest_bytes()),
      results(device, pipeline.sampler.results().extent_bytes()),
      done(device.create_event()) {}

Runner::Runner(Runtime& runtime, ModelFiles& files, const ModelConfig& config, const EngineLimits& limits,
               const RunOptions& options, Cluster* cluster)
    : pipeline_(fitted_to_checkpoint(config, files, limits, options), limits,
                placement_in(cluster, runtime.info().platform)),
      links_(connect(cluster, runtime.device(), config)),
      resources_(runtime, pipeline_.blueprint, files, options, *links_),
      exchanges_{Exchange(runtime.device(), pipeline_), Exchange(runtime.device(), pipeline_)} {
  if (options.pacing.graphs && is_on_gpu() && links_->can_be_captured()) capture_decode_steps(options.progress);
  if (cluster != nullptr) cluster->wait_for_all();
}

// An unfinished step uses memory and graphs that are about to go.
Runner::~Runner() {
  try {
    queue().device->synchronize(queue().stream);
  } catch (const std::exception& error) {
    log_at(LogLevel::info, "{}", error.what());
  }
}

Tensor Runner::launch(std::span<const StepShape> shapes) const {
  const Step step = pipeline_.uploader.on_device(shapes, queue());
  const Tensor logits = pipeline_.model->forward(step);
  pipeline_.sampler.launch(step, logits);
  return logits;
}

void Runner::capture_decode_steps(const StartupProgress& progress) {
  // Such a launch waits for the device, which no graph can.
  if (blueprint().operations().front().plan->validates_indices()) return;
  const std::vector<StepShape> shapes = decode_shapes(limits());
  for (const StepShape& shape : shapes) {
    CapturedStep& step = captured_[shape];
    const std::vector<StepShape> of_all_groups(blueprint().parallelism().attention_groups(), shape);
    step.graph = queue().device->capture(queue().stream, [&] { step.logits = launch(of_all_groups); });
    step.traffic = std::exchange(links_->traffic, {});
    progress("capturing graphs", std::ssize(captured_), std::ssize(shapes));
  }
  log_at(LogLevel::info, "captured {} graphs", captured_.size());
}

// With graphs or without, a GPU's steps are padded, so that the kernels split their sums alike and give the same bits.
StepOutline Runner::outline(std::span<const Batch* const> batches) const {
  return StepOutline::of(batches, limits(), is_on_gpu());
}

void Runner::start(const Batch& batch, const StepOutline& outline) {
  if (started_ - finished_ == kMaxStepsInFlight) fail(ErrorKind::internal, "too many steps are unfinished");
  Exchange& exchange = exchanges_[started_ % kMaxStepsInFlight];
  const StepShape& shape = outline.shapes[blueprint().group_index()];
  const int64_t sampled = std::ranges::count(batch, true, &BatchItem::samples);
  const Sampler& sampler = pipeline_.sampler;
  sampler.fill_slots(batch, queue());
  pipeline_.uploader.upload(batch, shape, exchange.inputs, sampler.results(), queue());
  if (const auto found = captured_.find(shape); replays_graphs_ && found != captured_.end() && outline.is_uniform()) {
    found->second.graph->replay(queue().stream);
    logits_ = found->second.logits.slice(0, 0, sampled);
    links_->traffic += found->second.traffic;
    ++replays_;
  } else {
    cpu::keep_team(is_on_gpu() ? 1 : queue().device->info().compute_units,
                   [&] { logits_ = launch(outline.shapes).slice(0, 0, sampled); });
  }
  queue().device->start_copy_to_host(exchange.results.data(), sampler.results().data,
                                     sampler.result_words(batch) * sizeof(int32_t), queue().stream);
  exchange.done->record(queue().stream);
  exchange.batch = batch;
  ++started_;
  ++links_->traffic.steps;
}

std::vector<PromptScores> Runner::score_prompts(const Batch& batch, const StepOutline& outline) const {
  if (outline.scored_rows.empty()) return {};
  const Step step = pipeline_.uploader.on_device(outline.shapes, queue());
  return pipeline_.scorer(batch, outline.scored_rows, *pipeline_.model, step);
}

std::vector<SampledToken> Runner::finish() {
  if (started_ == finished_) fail(ErrorKind::internal, "no step is unfinished");
  const Exchange& exchange = exchanges_[finished_++ % kMaxStepsInFlight];
  exchange.done->wait();
  raise_bad_indices(*queue().bad_indices, *queue().device);
  resources_.check_mapped_weights();
  const std::span words(reinterpret_cast<const int32_t*>(exchange.results.data()),
                        pipeline_.sampler.result_words(exchange.batch));
  return pipeline_.sampler.read(exchange.batch, words);
}

std::vector<SampledToken> Runner::run(const Batch& batch) {
  start(batch, outline(std::array{&batch}));
  return finish();
}

}  // namespace tilewright
