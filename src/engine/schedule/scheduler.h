#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/config/limits.h"
#include "engine/schedule/batch.h"
#include "engine/schedule/cache_manager.h"
#include "engine/schedule/request.h"

namespace tilewright {

namespace grammar {
class Matcher;
}

// Continuous batching with chunked prefill: decides what each step computes, and which sequences hold pages and
// state slots. It knows no device.
//
// Requests are served first come, first served. A step has one token of every sequence that is decoding, and as much of
// the next prompts as fits the token budget. When pages run out, the newest sequence is preempted, and later recomputes
// those that the prefix cache has not kept. So is one that outgrows LongRoPE's short context, since all its keys
// change.
//
// With overlap scheduling, a step is scheduled before the one ahead of it is committed. The device runs steps in order,
// so by then the earlier one counts as done: its pages are shared and reused, and only the tokens that it draws are
// unknown. A sequence that turns out to have ended there wastes its place in the later step.
class Scheduler {
 public:
  // `limits` are resolved.
  Scheduler(const EngineLimits& limits, const CachePools& pools, std::vector<TokenId> eos_tokens);

  // `request` has passed check_request. An `id` is above all earlier ones, and by default it is the next. A request
  // with a grammar comes with a `matcher` at its start.
  RequestId add(Request request, std::optional<RequestId> id = std::nullopt,
                std::shared_ptr<grammar::Matcher> matcher = nullptr);
  // Frees its pages at once. A request that has finished is left alone.
  void cancel(RequestId id);

  bool idle() const { return waiting_.empty() && running_.empty() && in_flight_.empty(); }
  // Scheduled, and not yet committed.
  int64_t steps_in_flight() const { return std::ssize(in_flight_); }
  const CacheManager& caches() const { return caches_; }
  // As CacheManager::trim. No step may be in flight.
  UnusedRuns trim_caches(const IdleLimits& limits) { return caches_.trim(limits); }
  int64_t running() const { return std::ssize(running_) + std::ssize(finishing_); }
  int64_t unfinished() const { return running() + std::ssize(waiting_); }
  int64_t preemptions() const { return preemptions_; }
  // Drops the prefixes that no running sequence shares.
  void flush_cache() { caches_.evict_all(); }

  // The next step, which lasts until the next call that changes anything. If it is empty it needs no `commit`, and
  // there is nothing else to do but commit. At most one other may be in flight.
  const Batch& schedule();
  // For the oldest step in flight. They depend on the tokens of all steps before it.
  TokenMasks masks(int64_t words_per_mask);
  // Whether a step could have masked items, and whether it could score a prompt.
  bool may_mask() const;
  bool may_score() const;
  // Takes a token for each item that samples in the oldest step in flight, in order.
  std::vector<Output> commit(std::span<const SampledToken> sampled);

 private:
  struct Sequence {
    RequestId id;
    std::vector<TokenId> tokens;  // the prompt, then the output
    int64_t max_length;           // it finishes with this many tokens
    SamplingParams sampling;
    bool ignore_eos;
    int64_t cached = 0;
    int64_t step_end = 0;  // what `cached` will be after the newest step
    SequenceCache held;
    bool starts = true;  // it has had no step since it was admitted
    int64_t prompt_tokens = 0;
    std::vector<LogitBias> logit_bias;
    int32_t penalty_row = kNoPenaltyRow;  // while it runs
    int64_t unscored = 0;                 // the last so many tokens of the prompt have yet to be scored
    std::string cache_scope;
    // Set while its last token is a placeholder for this sample of the oldest step in flight.
    std::optional<int64_t> pending_sample;
    int64_t rope_offset = 0;
    std::shared_ptr<grammar::Matcher> matcher;  // it has taken the committed output, so a preemption leaves it alone

    Contents contents() const { return {cache_scope, tokens}; }
    // The position whose logits are needed next. The prefix cache can serve only what comes before.
    int64_t first_needed() const { return (unscored > 0 ? prompt_tokens - unscored : std::ssize(tokens)) - 1; }
  };

  struct Draw {
    RequestId request;
    bool is_masked;
  };

  void advance();
  Sequence* find(RequestId id);
  bool reserve(Sequence& sequence, int64_t budget);
  bool outgrows_short_context(const Sequence& sequence) const;
  void preempt(int64_t index);
  // Returns how many of the step's tokens are left.
  int64_t grow_or_preempt();
  void admit(int64_t budget);
  int32_t free_penalty_row() const;
  static void add_sampling(const Sequence& sequence, BatchItem& item);
  std::optional<FinishReason> finish_of(const Sequence& sequence, const SampledToken& token) const;

  EngineLimits limits_;
  std::vector<TokenId> eos_tokens_;
  CacheManager caches_;
  // Both in the order of arrival.
  std::vector<Sequence> running_;
  std::deque<Sequence> waiting_;
  std::vector<Sequence> finishing_;          // they await their last token, and hold no pages
  std::deque<std::vector<Draw>> in_flight_;  // for each step, whose tokens it draws
  RequestId next_id_ = 0;
  int64_t preemptions_ = 0;
  Batch batch_;  // the newest step, until it is counted as done
};

}  // namespace tilewright
