#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "engine/batch.h"
#include "engine/limits.h"
#include "engine/page_pool.h"
#include "engine/request.h"

namespace tilewright {

// Decides what each step computes, and which pages of the KV cache each sequence holds. It knows no device.
//
// Requests are served in the order of arrival. A step has one token of every sequence that is decoding, and as much of
// the next prompts as fits. When pages run out, the newest sequence gives up its own, and later computes
// again those that the prefix cache has not kept.
class Scheduler {
 public:
  // `limits` are resolved.
  Scheduler(const EngineLimits& limits, std::vector<TokenId> end_tokens);

  // `request` has passed check_request.
  RequestId add(Request request);
  // Frees its pages at once. A request that has finished is left alone.
  void cancel(RequestId id);

  bool idle() const { return waiting_.empty() && running_.empty(); }
  // Those that only the prefix cache keeps count as free.
  int64_t free_pages() const { return pool_.available(); }

  // The next step, which is empty only when idle. `commit` must come next.
  const Batch& schedule();
  // Takes a token for each item of the batch that samples, in order.
  std::vector<Output> commit(std::span<const SampledToken> sampled);

 private:
  struct Sequence {
    RequestId id;
    std::vector<TokenId> tokens;  // the prompt, then the output
    int64_t longest;              // it finishes with this many tokens
    Sampling sampling;
    bool ignore_eos;
    int64_t cached = 0;
    PagePool::Pages pages;
    bool starts = true;  // it has had no step since it was admitted
    int64_t prompt_tokens = 0;
    std::vector<LogitBias> logit_bias;
    int32_t slot = kNoSlot;  // while it runs
    int64_t unscored = 0;    // the last so many tokens of the prompt have yet to be scored

    int64_t uncached() const { return std::ssize(tokens) - cached; }
    // The position whose logits are needed next. The prefix cache can serve only what comes before.
    int64_t first_needed() const { return (unscored > 0 ? prompt_tokens - unscored : std::ssize(tokens)) - 1; }
  };

  void grow_or_preempt();
  void admit();
  int32_t free_slot() const;
  static void add_sampling(const Sequence& sequence, BatchItem& item);
  std::optional<Finish> finish_of(const Sequence& sequence) const;

  EngineLimits limits_;
  std::vector<TokenId> end_tokens_;
  PagePool pool_;
  // Both in the order of arrival, and all of running_ came first.
  std::vector<Sequence> running_;
  std::deque<Sequence> waiting_;
  RequestId next_id_ = 0;
  Batch batch_;
};

}  // namespace tilewright
