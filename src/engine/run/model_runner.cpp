#include "engine/run/model_runner.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/kept_team.h"
#include "engine/distributed/cluster.h"
#include "engine/models/config_keys.h"
#include "support/log.h"

namespace tilewright {
namespace {

Placement placement_in(const Cluster* cluster, DeviceKind device) {
  return cluster == nullptr ? Placement{device} : Placement{device, cluster->parallelism(), cluster->rank_in_replica()};
}

ModelConfig fitted_to_checkpoint(const ModelConfig& config, ModelFiles& files, const EngineLimits& limits,
                                 const RunOptions& options, const Placement& placement) {
  if (options.random_weights) return config;
  // A fault of config.json is told before the weights are fetched.
  const RankModel checked(config, limits, placement);
  return with_stored_tensors(config, files);
}

std::unique_ptr<Model> build_with_caches(ModelBuilder& builder, const ModelConfig& config) {
  std::unique_ptr<Model> model = build_model(builder, config);
  builder.lay_out_caches();
  return model;
}

std::unique_ptr<Communicators> connect(Cluster* cluster, Device& device, const ModelConfig& config) {
  if (cluster == nullptr) return std::make_unique<Communicators>();
  std::unique_ptr<Communicators> comms = cluster->connect(device);
  comms->require_same_on_all_ranks(config.whole.dump(), "settings in config.json");
  return comms;
}

}  // namespace

RankModel::RankModel(const ModelConfig& config, const EngineLimits& limits, const Placement& placement)
    : builder(limits.resolved(config.context), config.precision, placement),
      model(build_with_caches(builder, config)),
      sampler(builder, config.vocabulary),
      scorer(builder, config.vocabulary),
      uploader(builder) {
  refuse_unknown_keys(config.whole);
}

ModelRunner::StepBuffers::StepBuffers(Device& device, const RankModel& rank_model)
    : inputs(device, rank_model.uploader.largest_bytes()),
      masks(device, rank_model.sampler.staging_bytes()),
      results(device, rank_model.sampler.results().extent_bytes()),
      done(device.create_event()) {}

ModelRunner::ModelRunner(Runtime& runtime, ModelFiles& files, const ModelConfig& config, const EngineLimits& limits,
                         const RunOptions& options, Cluster* cluster)
    : rank_model_(fitted_to_checkpoint(config, files, limits, options, placement_in(cluster, runtime.info())), limits,
                  placement_in(cluster, runtime.info())),
      comms_(connect(cluster, runtime.device(), config)),
      resources_(runtime, rank_model_.builder, files, options, *comms_),
      step_buffers_{StepBuffers(runtime.device(), rank_model_), StepBuffers(runtime.device(), rank_model_)} {
  if (options.launch_mode.cuda_graphs && is_on_gpu() && comms_->can_be_captured())
    capture_decode_steps(options.progress);
  if (cluster != nullptr) cluster->wait_for_all();
}

// An unfinished step uses memory and graphs that are about to go.
ModelRunner::~ModelRunner() {
  try {
    queue().device->synchronize(queue().stream);
  } catch (const std::exception& error) {
    log_at(LogLevel::info, "{}", error.what());
  }
}

Tensor ModelRunner::launch(std::span<const StepShape> shapes, const ExpandedPart& expanded, bool draws) const {
  Step step = rank_model_.uploader.on_device(shapes, queue());
  step.expanded = expanded;
  const Tensor logits = rank_model_.model->forward(step);
  if (draws) rank_model_.sampler.launch(step, logits);
  return logits;
}

void ModelRunner::capture_decode_steps(const StartupProgress& progress) {
  // Such a launch waits for the device, which no CUDA graph can.
  if (builder().operations().front().plan->validates_indices()) return;
  const std::vector<StepShape> shapes = decode_shapes(limits());
  for (const StepShape& shape : shapes) {
    CapturedStep& step = captured_[shape];
    const std::vector<StepShape> of_all_groups(builder().parallelism().attention_groups(), shape);
    step.graph = queue().device->capture(queue().stream, [&] { step.logits = launch(of_all_groups); });
    step.traffic = std::exchange(comms_->traffic, {});
    progress("capturing graphs", std::ssize(captured_), std::ssize(shapes));
  }
  log_at(LogLevel::info, "captured {} graphs", captured_.size());
}

// With CUDA graphs or without, a GPU's steps are padded, so that the kernels split their sums alike and give the same
// bits.
StepMetadata ModelRunner::metadata(std::span<const Batch* const> batches) const {
  return StepMetadata::of(batches, limits(), is_on_gpu());
}

void ModelRunner::start(const Batch& batch, const StepMetadata& metadata) {
  if (started_ - finished_ == kMaxStepsInFlight) fail(ErrorKind::internal, "too many steps are unfinished");
  if (awaits_masks()) fail(ErrorKind::internal, "the step before awaits its masks");
  StepBuffers& buffers = step_buffers_[started_ % kMaxStepsInFlight];
  const StepShape& shape = metadata.shapes[builder().group_index()];
  const int64_t sampled = std::ranges::count(batch, true, &BatchItem::samples);
  const Sampler& sampler = rank_model_.sampler;
  sampler.fill_penalty_rows(batch, queue());
  const ExpandedPart expanded = rank_model_.uploader.upload(batch, shape, buffers.inputs, sampler.results(), queue());
  const bool draws = !needs_masks(batch);
  Tensor logits;
  if (const auto found = captured_.find(shape);
      uses_cuda_graphs_ && found != captured_.end() && metadata.is_uniform()) {
    found->second.graph->replay(queue().stream);
    logits = found->second.logits;
    comms_->traffic += found->second.traffic;
    ++replays_;
  } else {
    cpu::keep_team(host_threads(), [&] { logits = launch(metadata.shapes, expanded, draws); });
  }
  logits_ = logits.slice(0, 0, sampled);
  buffers.batch = batch;
  if (draws) {
    fetch_results(buffers);
  } else {
    undrawn_ = {rank_model_.uploader.on_device(metadata.shapes, queue()), logits};
  }
  ++started_;
  ++comms_->traffic.steps;
}

void ModelRunner::draw(const TokenMasks& masks) {
  if (!awaits_masks()) fail(ErrorKind::internal, "no step awaits its masks");
  const StepBuffers& buffers = step_buffers_[(started_ - 1) % kMaxStepsInFlight];
  rank_model_.sampler.launch_masked(undrawn_->step, undrawn_->logits, buffers.batch, masks, buffers.masks);
  fetch_results(buffers);
  undrawn_.reset();
}

void ModelRunner::fetch_results(const StepBuffers& buffers) const {
  const Sampler& sampler = rank_model_.sampler;
  queue().device->start_copy_to_host(buffers.results.data(), sampler.results().data,
                                     sampler.result_words(buffers.batch) * sizeof(int32_t), queue().stream);
  buffers.done->record(queue().stream);
}

std::vector<PromptScores> ModelRunner::score_prompts(const Batch& batch, const StepMetadata& metadata) const {
  if (metadata.scored_rows.empty()) return {};
  if (awaits_masks()) fail(ErrorKind::internal, "scoring would overwrite the logits that await their masks");
  const Step step = rank_model_.uploader.on_device(metadata.shapes, queue());
  return rank_model_.scorer(batch, rank_model_.uploader.places_of(batch), metadata.scored_rows, *rank_model_.model,
                            step);
}

std::vector<SampledToken> ModelRunner::finish() {
  if (started_ == finished_) fail(ErrorKind::internal, "no step is unfinished");
  const StepBuffers& buffers = step_buffers_[finished_++ % kMaxStepsInFlight];
  buffers.done->wait();
  raise_bad_indices(*queue().bad_indices, *queue().device);
  resources_.check_mapped_weights();
  const std::span words(reinterpret_cast<const int32_t*>(buffers.results.data()),
                        rank_model_.sampler.result_words(buffers.batch));
  return rank_model_.sampler.read(buffers.batch, words);
}

std::vector<SampledToken> ModelRunner::run(const Batch& batch) {
  start(batch, metadata(std::array{&batch}));
  return finish();
}

}  // namespace tilewright
