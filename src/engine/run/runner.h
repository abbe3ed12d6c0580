#pragma once

#include <array>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "engine/collectives/links.h"
#include "engine/models/model.h"
#include "engine/run/resources.h"
#include "engine/run/step_outline.h"
#include "engine/sampling/prompt_scorer.h"
#include "engine/sampling/sampler.h"
#include "engine/schedule/batch.h"

namespace tilewright {

class Cluster;

// All that a step launches on one rank, described without a device or weights.
struct Pipeline {
  Pipeline(const ModelConfig& config, const EngineLimits& limits, const Placement& placement);

  Blueprint blueprint;
  std::unique_ptr<Model> model;
  Sampler sampler;
  PromptScorer scorer;
  StepUploader uploader;
};

// A model on a device, which runs the batches that a scheduler makes. Building it does all the loading, compiling and
// capturing. With a cluster it is one rank's shard, and all ranks of its replica make the same calls.
class Runner {
 public:
  Runner(Runtime& runtime, ModelFiles& files, const ModelConfig& config, const EngineLimits& limits,
         const RunOptions& options = {}, Cluster* cluster = nullptr);
  ~Runner();
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  const Blueprint& blueprint() const { return pipeline_.blueprint; }
  // Resolved, with the pages that fit.
  const EngineLimits& limits() const { return blueprint().limits(); }
  const Queue& queue() const { return resources_.queue(); }
  // Whether steps are the work of a GPU or its emulator, and not of the thread that starts them.
  bool is_on_gpu() const { return queue().device->info().platform != Platform::cpu; }

  // Of a step with these batches, one for each attention group.
  StepOutline outline(std::span<const Batch* const> batches) const;
  // Enqueues a step, and waits for nothing. One other may be unfinished. `batch` is that of this rank's group.
  void start(const Batch& batch, const StepOutline& outline);
  // Waits for the oldest unfinished step alone. A token for each of its items that samples, in order.
  std::vector<SampledToken> finish();
  // Both, where there is one group.
  std::vector<SampledToken> run(const Batch& batch);
  // What the last step to start draws from: fp32 [items that sample, vocabulary], on the device.
  const Tensor& logits() const { return logits_; }
  // Scores the prompts' tokens in the batch that has just started. If there are any, that waits, and overwrites
  // logits().
  std::vector<PromptScores> score_prompts(const Batch& batch, const StepOutline& outline) const;

  // Chooses whether the graphs that were captured are used.
  void replay_graphs(bool replays) { replays_graphs_ = replays; }
  // How many steps replayed one.
  int64_t replays() const { return replays_; }
  const Traffic& traffic() const { return links_->traffic; }

 private:
  struct CapturedStep {
    std::unique_ptr<Graph> graph;
    Tensor logits;
    Traffic traffic;
  };

  // The host's side of an unfinished step.
  struct Exchange {
    Exchange(Device& device, const Pipeline& pipeline);

    PinnedBuffer inputs, results;
    std::unique_ptr<Event> done;
    Batch batch;  // whose spans are no longer valid
  };

  // Returns the logits.
  Tensor launch(std::span<const StepShape> shapes) const;
  void capture_decode_steps(const StartupProgress& progress);

  Pipeline pipeline_;
  std::unique_ptr<Links> links_;
  Resources resources_;
  std::map<StepShape, CapturedStep> captured_;
  std::array<Exchange, kMaxStepsInFlight> exchanges_;
  int64_t started_ = 0, finished_ = 0, replays_ = 0;
  bool replays_graphs_ = true;
  Tensor logits_;
};

}  // namespace tilewright
