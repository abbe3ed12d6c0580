#include "engine/scheduler.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/error.h"

namespace tilewright {

Scheduler::Scheduler(const EngineLimits& limits, std::vector<TokenId> end_tokens)
    : limits_(limits), end_tokens_(std::move(end_tokens)), free_pages_(limits.cache_pages) {
  // Low pages go out first and are reused first, so that a host never commits memory for the rest.
  std::iota(free_pages_.rbegin(), free_pages_.rend(), 0);
}

RequestId Scheduler::add(Request request) {
  const int64_t prompt_tokens = std::ssize(request.prompt);
  waiting_.push_back({.id = next_id_,
                      .tokens = std::move(request.prompt),
                      .longest = prompt_tokens + std::min(request.max_tokens, limits_.context - prompt_tokens),
                      .sampling = request.sampling,
                      .ignore_eos = request.ignore_eos});
  return next_id_++;
}

void Scheduler::cancel(RequestId id) {
  std::erase_if(waiting_, [id](const Sequence& sequence) { return sequence.id == id; });
  if (const auto found = std::ranges::find(running_, id, &Sequence::id); found != running_.end()) {
    release_pages(*found);
    running_.erase(found);
  }
}

// Enough for all of its known tokens, or none.
bool Scheduler::take_pages(Sequence& sequence) {
  const int64_t missing = limits_.pages_for(std::ssize(sequence.tokens)) - std::ssize(sequence.pages);
  if (missing > free_pages()) return false;
  sequence.pages.insert(sequence.pages.end(), free_pages_.rbegin(), free_pages_.rbegin() + missing);
  free_pages_.resize(free_pages() - missing);
  return true;
}

void Scheduler::release_pages(Sequence& sequence) {
  free_pages_.insert(free_pages_.end(), sequence.pages.rbegin(), sequence.pages.rend());
  sequence.pages.clear();
  sequence.cached = 0;
}

// The cache holds a whole context, so the oldest sequence always gets its page.
void Scheduler::grow_or_preempt() {
  for (size_t i = 0; i < running_.size();) {
    if (take_pages(running_[i])) {
      ++i;
      continue;
    }
    release_pages(running_.back());
    waiting_.push_front(std::move(running_.back()));
    running_.pop_back();
  }
}

// A sequence joins only while the step has room, so none but the last can be left part-way through its prompt.
void Scheduler::admit() {
  int64_t tokens = 0;
  for (const Sequence& sequence : running_) tokens += sequence.uncached();
  while (!waiting_.empty() && tokens < limits_.step_tokens && std::ssize(running_) < limits_.sequences &&
         take_pages(waiting_.front())) {
    tokens += waiting_.front().uncached();
    running_.push_back(std::move(waiting_.front()));
    waiting_.pop_front();
  }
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
                      .sampling = sequence.sampling});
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
    if (!batch_[i].samples) continue;
    const SampledToken& token = sampled[outputs.size()];
    sequence.tokens.push_back(token.id);
    outputs.push_back({sequence.id, token, finish_of(sequence)});
    if (outputs.back().finish) release_pages(sequence);
  }
  std::erase_if(running_, [](const Sequence& sequence) { return sequence.pages.empty(); });
  batch_.clear();
  return outputs;
}

}  // namespace tilewright
