#include "engine/schedule/scheduler.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/error.h"
#include "text/grammar/matcher.h"

namespace tilewright {
namespace {

// With LongRoPE, one of these begins each cache scope, so that short and long sequences share no pages.
constexpr char kShortScope = 's', kLongScope = 'l';

void insert_by_arrival(auto& sequences, auto sequence) {
  const auto place = std::ranges::lower_bound(sequences, sequence.id, {}, &decltype(sequence)::id);
  sequences.insert(place, std::move(sequence));
}

}  // namespace

Scheduler::Scheduler(const EngineLimits& limits, const CachePools& pools, std::vector<TokenId> eos_tokens)
    : limits_(limits), eos_tokens_(std::move(eos_tokens)), caches_(limits, pools) {}

RequestId Scheduler::add(Request request, std::optional<RequestId> id, std::shared_ptr<grammar::Matcher> matcher) {
  next_id_ = id.value_or(next_id_);
  const int64_t prompt_tokens = std::ssize(request.prompt);
  if (limits_.short_context != 0) request.cache_scope.insert(request.cache_scope.begin(), kShortScope);
  waiting_.push_back({.id = next_id_,
                      .tokens = std::move(request.prompt),
                      .max_length = prompt_tokens + std::min(request.max_tokens, limits_.context - prompt_tokens),
                      .sampling = request.sampling,
                      .ignore_eos = request.ignore_eos,
                      .prompt_tokens = prompt_tokens,
                      .logit_bias = std::move(request.logit_bias),
                      .unscored = request.prompt_logprobs ? prompt_tokens - 1 : 0,
                      .cache_scope = std::move(request.cache_scope),
                      .matcher = std::move(matcher)});
  return next_id_++;
}

void Scheduler::cancel(RequestId id) {
  std::erase_if(waiting_, [id](const Sequence& sequence) { return sequence.id == id; });
  std::erase_if(finishing_, [id](const Sequence& sequence) { return sequence.id == id; });
  if (const auto found = std::ranges::find(running_, id, &Sequence::id); found != running_.end()) {
    caches_.release(found->held);
    running_.erase(found);
  }
}

Scheduler::Sequence* Scheduler::find(RequestId id) {
  const auto search = [id](auto& sequences) -> Sequence* {
    const auto found = std::ranges::lower_bound(sequences, id, {}, &Sequence::id);
    return found != sequences.end() && found->id == id ? &*found : nullptr;
  };
  for (Sequence* found : {search(running_), search(finishing_), search(waiting_)}) {
    if (found != nullptr) return found;
  }
  return nullptr;
}

// Counts the newest step as done. Those before it are committed, so every token that it computes is known.
void Scheduler::advance() {
  int64_t draws = 0;
  for (const BatchItem& item : batch_) {
    draws += item.samples ? 1 : 0;
    Sequence* sequence = find(item.request);
    if (sequence == nullptr) continue;
    sequence->cached = item.end_position();
    sequence->starts = false;
    sequence->unscored -= std::ssize(item.scored);
    caches_.advance(sequence->held, {sequence->cache_scope, std::span(sequence->tokens).first(sequence->cached)},
                    item.first_position);
    if (!item.samples) continue;
    sequence->pending_sample = draws - 1;
    sequence->tokens.push_back(0);
    if (std::ssize(sequence->tokens) < sequence->max_length) continue;
    caches_.release(sequence->held);
    finishing_.push_back(std::move(*sequence));
    running_.erase(running_.begin() + (sequence - running_.data()));
  }
  batch_.clear();
}

// Gives a sequence its part of the step, of at most `budget` tokens, if there are pages for it.
bool Scheduler::reserve(Sequence& sequence, int64_t budget) {
  const int64_t known = std::ssize(sequence.tokens);
  sequence.step_end = std::min({known, sequence.cached + budget, sequence.held.next_stop(sequence.cached)});
  return caches_.reserve(sequence.held, sequence.step_end, known);
}

bool Scheduler::outgrows_short_context(const Sequence& sequence) const {
  return sequence.rope_offset != limits_.short_context && std::ssize(sequence.tokens) > limits_.short_context;
}

void Scheduler::preempt(int64_t index) {
  caches_.release(running_[index].held);
  insert_by_arrival(waiting_, std::move(running_[index]));
  running_.erase(running_.begin() + index);
  ++preemptions_;
}

// The cache holds a whole context, so the oldest sequence always gets its pages. Each leaves a token for each later
// one.
int64_t Scheduler::grow_or_preempt() {
  int64_t budget = limits_.step_tokens;
  for (int64_t i = 0; i < std::ssize(running_);) {
    if (outgrows_short_context(running_[i])) {
      preempt(i);
    } else if (reserve(running_[i], budget - (std::ssize(running_) - 1 - i))) {
      budget -= running_[i].step_end - running_[i].cached;
      ++i;
    } else {
      preempt(std::ssize(running_) - 1);
    }
  }
  return budget;
}

void Scheduler::admit(int64_t budget) {
  while (!waiting_.empty() && budget > 0 && std::ssize(running_) < limits_.sequences) {
    Sequence& next = waiting_.front();
    if (next.pending_sample) return;
    if (outgrows_short_context(next)) {
      next.rope_offset = limits_.short_context;
      next.cache_scope.front() = kLongScope;
    }
    const std::optional<int64_t> cached = caches_.admit(next.held, next.contents(), next.first_needed());
    if (!cached) return;
    next.cached = *cached;
    next.starts = true;
    if (next.sampling.has_penalties() || !next.logit_bias.empty()) next.penalty_row = free_penalty_row();
    if (!reserve(next, budget)) fail(ErrorKind::internal, "a sequence was admitted without room for its first step");
    budget -= next.step_end - next.cached;
    insert_by_arrival(running_, std::move(next));
    waiting_.pop_front();
  }
}

// The lowest, so that a host commits memory only for as many as are in use at once.
int32_t Scheduler::free_penalty_row() const {
  std::vector<bool> taken(limits_.sequences);
  for (const Sequence& sequence : running_) {
    if (sequence.penalty_row != kNoPenaltyRow) taken[sequence.penalty_row] = true;
  }
  return static_cast<int32_t>(std::find(taken.begin(), taken.end(), false) - taken.begin());
}

void Scheduler::add_sampling(const Sequence& sequence, BatchItem& item) {
  item.penalty_row = sequence.penalty_row;
  item.prompt = std::span(sequence.tokens).first(sequence.prompt_tokens);
  item.output = std::span(sequence.tokens).subspan(sequence.prompt_tokens);
  item.logit_bias = sequence.logit_bias;
  const int64_t count = std::min(sequence.unscored, item.end_position() - sequence.first_needed());
  if (count <= 0) return;
  item.scored = item.prompt.last(sequence.unscored).first(count);
  item.first_scoring = sequence.first_needed() - item.first_position;
}

const Batch& Scheduler::schedule() {
  if (steps_in_flight() == kMaxStepsInFlight) fail(ErrorKind::internal, "too many steps are in flight");
  advance();
  admit(grow_or_preempt());
  std::vector<Draw> drawing;
  for (const Sequence& sequence : running_) {
    const bool samples = sequence.step_end == std::ssize(sequence.tokens);
    batch_.push_back({.request = sequence.id,
                      .tokens = std::span(sequence.tokens).first(sequence.step_end).subspan(sequence.cached),
                      .first_position = sequence.cached,
                      .tables = sequence.held.tables,
                      .state_in = sequence.held.state_in,
                      .state_out = sequence.held.state_out,
                      .samples = samples,
                      .is_masked = samples && sequence.matcher != nullptr,
                      .sampling = sequence.sampling,
                      .starts = sequence.starts,
                      .pending_sample = sequence.pending_sample,
                      .rope_offset = sequence.rope_offset});
    if (samples) drawing.push_back({sequence.id, batch_.back().is_masked});
    add_sampling(sequence, batch_.back());
  }
  if (!batch_.empty()) in_flight_.push_back(std::move(drawing));
  return batch_;
}

TokenMasks Scheduler::masks(int64_t words_per_mask) {
  TokenMasks masks;
  for (const auto& [request, is_masked] : in_flight_.front()) {
    if (!is_masked) continue;
    masks.resize(masks.size() + words_per_mask);
    // One that has ended meanwhile still has its place in the step.
    if (const Sequence* sequence = find(request)) sequence->matcher->fill_mask(std::span(masks).last(words_per_mask));
  }
  return masks;
}

bool Scheduler::may_mask() const {
  const auto has_grammar = [](const Sequence& sequence) { return sequence.matcher != nullptr; };
  return std::ranges::any_of(running_, has_grammar) || std::ranges::any_of(waiting_, has_grammar);
}

bool Scheduler::may_score() const {
  const auto is_unscored = [](const Sequence& sequence) { return sequence.unscored > 0; };
  return std::ranges::any_of(running_, is_unscored) || std::ranges::any_of(waiting_, is_unscored);
}

std::optional<FinishReason> Scheduler::finish_of(const Sequence& sequence, const SampledToken& token) const {
  if (!std::isfinite(token.logprob)) return FinishReason::error;
  if (!sequence.ignore_eos && std::ranges::find(eos_tokens_, token.id) != eos_tokens_.end()) return FinishReason::stop;
  if (std::ssize(sequence.tokens) == sequence.max_length) return FinishReason::length;
  return std::nullopt;
}

std::vector<Output> Scheduler::commit(std::span<const SampledToken> sampled) {
  if (in_flight_.empty() || sampled.size() != in_flight_.front().size()) {
    fail(ErrorKind::internal, "the sampled tokens don't belong to the step that was scheduled");
  }
  if (steps_in_flight() == 1) advance();
  std::vector<Output> outputs;
  outputs.reserve(sampled.size());
  for (size_t draw = 0; draw < sampled.size(); ++draw) {
    Sequence* sequence = find(in_flight_.front()[draw].request);
    if (sequence == nullptr) continue;
    sequence->tokens.back() = sampled[draw].id;
    sequence->pending_sample.reset();
    Output& output = outputs.emplace_back(Output{sequence->id, sampled[draw], finish_of(*sequence, sampled[draw])});
    // A NaN spreads to the earlier tokens of its step too, so their pages would fail other requests.
    if (output.finish == FinishReason::error) caches_.forget(sequence->contents());
    if (sequence->matcher && !sequence->matcher->accept(output.token.id)) output.finish = FinishReason::error;
    if (output.finish) cancel(output.request);
  }
  in_flight_.pop_front();
  return outputs;
}

}  // namespace tilewright
