#include "engine/scheduler.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace tilewright {

Scheduler::Scheduler(const EngineLimits& limits, std::vector<TokenId> end_tokens)
    : limits_(limits), end_tokens_(std::move(end_tokens)), pool_(limits) {}

RequestId Scheduler::add(Request request) {
  const int64_t prompt_tokens = std::ssize(request.prompt);
  waiting_.push_back({.id = next_id_,
                      .tokens = std::move(request.prompt),
                      .longest = prompt_tokens + std::min(request.max_tokens, limits_.context - prompt_tokens),
                      .sampling = request.sampling,
                      .ignore_eos = request.ignore_eos,
                      .prompt_tokens = prompt_tokens,
                      .logit_bias = std::move(request.logit_bias),
                      .unscored = request.prompt_logprobs ? prompt_tokens - 1 : 0});
  return next_id_++;
}

void Scheduler::cancel(RequestId id) {
  std::erase_if(waiting_, [id](const Sequence& sequence) { return sequence.id == id; });
  if (const auto found = std::ranges::find(running_, id, &Sequence::id); found != running_.end()) {
    pool_.release(found->pages);
    running_.erase(found);
  }
}

// The cache holds a whole context, so the oldest sequence always gets its page.
void Scheduler::grow_or_preempt() {
  for (size_t i = 0; i < running_.size();) {
    if (pool_.grow(running_[i].pages, std::ssize(running_[i].tokens))) {
      ++i;
      continue;
    }
    pool_.release(running_.back().pages);
    waiting_.push_front(std::move(running_.back()));
    running_.pop_back();
  }
}

// A sequence joins only while the step has room, so none but the last can be left part-way through its prompt.
void Scheduler::admit() {
  int64_t tokens = 0;
  for (const Sequence& sequence : running_) tokens += sequence.uncached();
  while (!waiting_.empty() && tokens < limits_.step_tokens && std::ssize(running_) < limits_.sequences) {
    Sequence& next = waiting_.front();
    const std::optional<int64_t> cached = pool_.start(next.pages, next.tokens, next.first_needed());
    if (!cached) return;
    next.cached = *cached;
    next.starts = true;
    if (next.sampling.has_penalties() || !next.logit_bias.empty()) next.slot = free_slot();
    tokens += next.uncached();
    running_.push_back(std::move(next));
    waiting_.pop_front();
  }
}

// The lowest, so that a host commits memory only for as many as are in use at once.
int32_t Scheduler::free_slot() const {
  std::vector<bool> taken(limits_.sequences);
  for (const Sequence& sequence : running_) {
    if (sequence.slot != kNoSlot) taken[sequence.slot] = true;
  }
  return static_cast<int32_t>(std::find(taken.begin(), taken.end(), false) - taken.begin());
}

void Scheduler::add_sampling(const Sequence& sequence, BatchItem& item) {
  item.slot = sequence.slot;
  item.prompt = std::span(sequence.tokens).first(sequence.prompt_tokens);
  item.output = std::span(sequence.tokens).subspan(sequence.prompt_tokens);
  item.logit_bias = sequence.logit_bias;
  const int64_t count = std::min(sequence.unscored, item.end_position() - sequence.first_needed());
  if (count <= 0) return;
  item.scored = item.prompt.last(sequence.unscored).first(count);
  item.first_scoring = sequence.first_needed() - item.first_position;
}

const Batch& Scheduler::schedule() {
  grow_or_preempt();
  admit();
  batch_.clear();
  int64_t room = limits_.step_tokens;
  for (const Sequence& sequence : running_) {
    const int64_t count = std::min(sequence.uncached(), room);
    room -= count;
    batch_.push_back({.request = sequence.id,
                      .tokens = std::span(sequence.tokens).subspan(sequence.cached, count),
                      .first_position = sequence.cached,
                      .pages = sequence.pages,
                      .samples = count == sequence.uncached(),
                      .sampling = sequence.sampling,
                      .starts = sequence.starts});
    add_sampling(sequence, batch_.back());
  }
  return batch_;
}

std::optional<Finish> Scheduler::finish_of(const Sequence& sequence) const {
  const bool at_end_token = std::ranges::find(end_tokens_, sequence.tokens.back()) != end_tokens_.end();
  if (at_end_token && !sequence.ignore_eos) return Finish::stop;
  if (std::ssize(sequence.tokens) == sequence.longest) return Finish::length;
  return std::nullopt;
}

std::vector<Output> Scheduler::commit(std::span<const SampledToken> sampled) {
  if (batch_.size() != running_.size() ||
      std::ssize(sampled) != std::ranges::count(batch_, true, &BatchItem::samples)) {
    fail(ErrorKind::internal, "the sampled tokens don't belong to the step that was scheduled");
  }
  std::vector<Output> outputs;
  outputs.reserve(sampled.size());
  for (size_t i = 0; i < batch_.size(); ++i) {
    Sequence& sequence = running_[i];
    sequence.cached = batch_[i].end_position();
    sequence.starts = false;
    sequence.unscored -= std::ssize(batch_[i].scored);
    pool_.publish(sequence.pages, std::span(sequence.tokens).first(sequence.cached), batch_[i].first_position);
    if (!batch_[i].samples) continue;
    const SampledToken& token = sampled[outputs.size()];
    sequence.tokens.push_back(token.id);
    outputs.push_back({sequence.id, token, finish_of(sequence)});
    if (outputs.back().finish) pool_.release(sequence.pages);
  }
  std::erase_if(running_, [](const Sequence& sequence) { return sequence.pages.empty(); });
  batch_.clear();
  return outputs;
}

}  // namespace tilewright
