#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/collectives/communicators.h"
#include "engine/models/model.h"
#include "engine/run/resources.h"
#include "engine/run/step_shape.h"
#include "engine/sampling/prompt_scorer.h"
#include "engine/sampling/sampler.h"
#include "engine/schedule/batch.h"

namespace tilewright {

class Cluster;

// All that a step launches on one rank, described without a device or weights.
struct RankModel {
  RankModel(const ModelConfig& config, const EngineLimits& limits, const Placement& placement);

  ModelBuilder builder;
  std::unique_ptr<Model> model;
  Sampler sampler;
  PromptScorer scorer;
  StepUploader uploader;
};

// A model on a device, which runs the batches that a scheduler makes. Building it does all the loading, compiling and
// capturing. With a cluster it is one rank's shard, and all ranks of its replica make the same calls.
class ModelRunner {
 public:
  ModelRunner(Runtime& runtime, ModelFiles& files, const ModelConfig& config, const EngineLimits& limits,
              const RunOptions& options = {}, Cluster* cluster = nullptr);
  ~ModelRunner();
  ModelRunner(const ModelRunner&) = delete;
  ModelRunner& operator=(const ModelRunner&) = delete;

  const ModelBuilder& builder() const { return rank_model_.builder; }
  // Resolved.
  const EngineLimits& limits() const { return builder().limits(); }
  // With the sizes that fit.
  const CachePools& pools() const { return builder().pools(); }
  const Queue& queue() const { return resources_.queue(); }
  // Whether steps are the work of a GPU or its emulator, and not of the thread that starts them.
  bool is_on_gpu() const { return queue().device->info().platform != Platform::cpu; }

  // Of a step with these batches, one for each attention group.
  StepMetadata metadata(std::span<const Batch* const> batches) const;
  // Enqueues a step, and waits for nothing. One other may be unfinished. `batch` is that of this rank's group.
  void start(const Batch& batch, const StepMetadata& metadata);
  // A batch that needs masks draws its tokens only here, so the device runs its forward pass while the host finishes
  // the step before and works them out. No other step may start or be scored meanwhile.
  void draw(const TokenMasks& masks);
  bool awaits_masks() const { return undrawn_.has_value(); }
  int64_t words_per_mask() const { return rank_model_.sampler.words_per_mask(); }
  // Waits for the oldest unfinished step alone. A token for each of its items that samples, in order.
  std::vector<SampledToken> finish();
  // Both, where there is one group.
  std::vector<SampledToken> run(const Batch& batch);
  // What the last step to start draws from: fp32 [items that sample, vocabulary], on the device.
  const Tensor& logits() const { return logits_; }
  // Scores the prompts' tokens in the batch that has just started. If there are any, that waits, and overwrites
  // logits().
  std::vector<PromptScores> score_prompts(const Batch& batch, const StepMetadata& metadata) const;

  // Chooses whether the captured CUDA graphs are used.
  void use_cuda_graphs(bool replays) { uses_cuda_graphs_ = replays; }
  // How many steps replayed one.
  int64_t replays() const { return replays_; }
  const Traffic& traffic() const { return comms_->traffic; }

 private:
  struct CapturedStep {
    std::unique_ptr<Graph> graph;
    Tensor logits;
    Traffic traffic;
  };

  // The host's side of an unfinished step.
  struct StepBuffers {
    StepBuffers(Device& device, const RankModel& rank_model);

    PinnedBuffer inputs, masks, results;
    std::unique_ptr<Event> done;
    Batch batch;  // whose spans are no longer valid
  };

  struct UndrawnStep {
    Step step;
    Tensor logits;
  };

  // Returns the logits.
  Tensor launch(std::span<const StepShape> shapes, const ExpandedPart& expanded = {}, bool draws = true) const;
  void fetch_results(const StepBuffers& buffers) const;
  int host_threads() const { return is_on_gpu() ? 1 : queue().device->info().compute_units; }
  void capture_decode_steps(const StartupProgress& progress);

  RankModel rank_model_;
  std::unique_ptr<Communicators> comms_;
  Resources resources_;
  std::map<StepShape, CapturedStep> captured_;
  std::array<StepBuffers, kMaxStepsInFlight> step_buffers_;
  int64_t started_ = 0, finished_ = 0, replays_ = 0;
  bool uses_cuda_graphs_ = true;
  Tensor logits_;
  std::optional<UndrawnStep> undrawn_;
};

}  // namespace tilewright
