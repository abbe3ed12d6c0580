#include "engine/replica.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "engine/distributed/cluster.h"
#include "engine/run/host_memory.h"
#include "text/grammar/matcher.h"

namespace tilewright {
namespace {

template <class T>
void append(std::vector<T>& to, std::vector<T> more) {
  std::ranges::move(more, std::back_inserter(to));
}

}  // namespace

Replica::Replica(Runtime& runtime, ModelFiles& files, const ModelConfig& config, const EngineLimits& limits,
                 const RunOptions& options, Cluster* cluster)
    : cluster_(cluster),
      eos_tokens_(read_eos_tokens(files, config)),
      tokenizer_(config.tokenizer),
      vocabulary_size_(config.vocabulary),
      runner_(runtime, files, config, limits, options, cluster),
      workers_(cluster) {
  for (int64_t group = 0; group < runner_.builder().parallelism().attention_groups(); ++group) {
    groups_.emplace_back(runner_.limits(), runner_.pools(), eos_tokens_);
  }
  // A GPU's cache has its memory from the start, so there nothing is gained by evicting early.
  if (!runner_.is_on_gpu()) {
    idle_limits_ = idle_limits(runner_.builder(), runner_.queue().workspace_bytes, options.idle_cache_mb);
  }
  set_launch_mode(options.launch_mode);
}

EngineStatus Replica::status() const {
  EngineStatus status{.traffic = runner_.traffic()};
  for (const Scheduler& group : groups_) {
    status += {.sequences = runner_.limits().sequences,
               .running = group.running(),
               .pages = runner_.pools().pages,
               .free_pages = group.caches().free_pages(),
               .states = runner_.pools().states,
               .free_states = group.caches().free_states(),
               .preemptions = group.preemptions()};
  }
  return status;
}

int64_t Replica::unfinished() const {
  int64_t count = 0;
  for (const Scheduler& group : groups_) count += group.unfinished();
  return count;
}

void Replica::flush_cache() { std::ranges::for_each(groups_, &Scheduler::flush_cache); }

void Replica::set_launch_mode(const LaunchMode& launch_mode) {
  runner_.use_cuda_graphs(launch_mode.cuda_graphs);
  max_in_flight_ = launch_mode.overlap && runner_.is_on_gpu() ? kMaxStepsInFlight : 1;
}

// Of groups that are equally busy the first is taken, so requests that come one by one find each other's prefixes.
void Replica::add(RequestId id, Request request) {
  std::shared_ptr<grammar::Matcher> matcher;
  if (request.grammar) {
    if (!vocabulary_) vocabulary_.emplace(tokenizer_.value(), vocabulary_size_, eos_tokens_);
    matcher = std::make_shared<grammar::Matcher>(request.grammar, *vocabulary_);
  }
  std::ranges::min_element(groups_, {}, &Scheduler::unfinished)->add(std::move(request), id, std::move(matcher));
}

void Replica::cancel(RequestId id) {
  for (Scheduler& group : groups_) group.cancel(id);
  release_idle_caches();
}

bool Replica::idle() const { return std::ranges::all_of(groups_, &Scheduler::idle); }

StepResult Replica::step() {
  if (cluster_ == nullptr) return run_step();
  try {
    const Watchdog::Step watched(cluster_->watchdog());
    return run_step();
  } catch (const std::exception& exception) {
    cluster_->watchdog().fail(exception);
  }
}

StepResult Replica::run_step() {
  StepResult result;
  while (std::ssize(in_flight_) < max_in_flight_ && !must_wait_for_tokens() && start_step(result)) {
  }
  if (!in_flight_.empty()) finish_step(result);
  release_idle_caches();
  return result;
}

// Scoring overwrites a step's logits, so its masked items must draw first, which takes the tokens of the step before.
bool Replica::must_wait_for_tokens() const {
  return vocabulary_ && !in_flight_.empty() && std::ranges::any_of(groups_, &Scheduler::may_score) &&
         std::ranges::any_of(groups_, &Scheduler::may_mask);
}

bool Replica::start_step(StepResult& result) {
  std::vector<const Batch*> batches;
  std::vector<bool> has_batch;
  for (Scheduler& group : groups_) {
    const Batch& batch = *batches.emplace_back(&group.schedule());
    if (needs_masks(batch)) undrawn_groups_.push_back(std::ssize(has_batch));
    has_batch.push_back(!batch.empty());
    for (const BatchItem& item : batch) {
      if (item.starts) result.started.push_back({item.request, item.first_position});
    }
  }
  if (std::ranges::count(has_batch, true) == 0) return false;
  const StepMetadata metadata = runner_.metadata(batches);
  workers_.start(batches, metadata);
  runner_.start(*batches.front(), metadata);
  if (in_flight_.empty()) draw_masked();
  append(result.prompt_scores, runner_.score_prompts(*batches.front(), metadata));
  in_flight_.push_back(std::move(has_batch));
  return true;
}

void Replica::draw_masked() {
  for (const int64_t group : std::exchange(undrawn_groups_, {})) {
    const TokenMasks masks = groups_[group].masks(runner_.words_per_mask());
    workers_.draw(group, masks);
    if (group == 0) runner_.draw(masks);
  }
}

void Replica::finish_step(StepResult& result) {
  const std::vector<bool>& has_batch = in_flight_.front();
  workers_.finish();
  const std::vector<SampledToken> own = runner_.finish();
  std::vector<GroupReply> replies = workers_.replies(has_batch);
  replies.front().tokens = own;
  for (size_t group = 0; group < groups_.size(); ++group) {
    if (!has_batch[group]) continue;
    append(result.prompt_scores, std::move(replies[group].prompt_scores));
    append(result.outputs, groups_[group].commit(replies[group].tokens));
  }
  in_flight_.pop_front();
  draw_masked();
}

void Replica::release_idle_caches() {
  if (!idle_limits_) return;
  for (int64_t group = 0; group < std::ssize(groups_); ++group) {
    const UnusedRuns runs = groups_[group].trim_caches(*idle_limits_);
    if (runs.empty()) continue;
    workers_.release(group, runs);
    if (group == 0) release_caches(runner_.builder(), runs);
  }
}

}  // namespace tilewright
