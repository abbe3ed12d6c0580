#include "server/dispatcher.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "engine/engine.h"

namespace tilewright::server {
namespace {

using Clock = std::chrono::steady_clock;

// A token's text on the wire is many times its size here, so a slow reader's backlog is written out in pieces.
constexpr int64_t kTokensInOneTake = 2048;

Progress take_first(Progress& unread, int64_t tokens) {
  Progress taken = std::exchange(unread, {.index = unread.index, .cached_tokens = unread.cached_tokens});
  if (std::ssize(taken.tokens) <= tokens) return taken;
  std::move(taken.tokens.begin() + tokens, taken.tokens.end(), std::back_inserter(unread.tokens));
  taken.tokens.resize(tokens);
  std::swap(taken.finish, unread.finish);
  return taken;
}

}  // namespace

struct Dispatcher::RequestState {
  Request request;  // until the engine has it
  int64_t prompt_tokens = 0;
  std::optional<RequestId> id;
  bool is_live = true, has_started = false, has_output = false;
  Clock::time_point last_event;  // its admission, or its latest token
  Progress unread;
};

struct Dispatcher::Submission {
  Wake wake;
  Hold hold;
  std::vector<RequestState> states;
  bool has_news = false;  // it was woken, and has not taken since
  bool has_failed = false;
};

Dispatcher::RequestState& Dispatcher::Job::state() const { return submission->states[index]; }

class Dispatcher::Handle final : public Generation {
 public:
  Handle(Dispatcher& dispatcher, std::shared_ptr<Submission> submission)
      : dispatcher_(dispatcher), submission_(std::move(submission)) {}

  ~Handle() override {
    const std::lock_guard lock(dispatcher_.mutex_);
    for (size_t index = 0; index < submission_->states.size(); ++index) {
      dispatcher_.cancel({submission_, index}, "cancelled");
    }
    submission_->hold = {};
  }

  std::vector<Progress> take() override {
    std::unique_lock lock(dispatcher_.mutex_);
    if (submission_->has_failed) throw HttpError(500, *dispatcher_.failure_);
    submission_->has_news = false;
    std::vector<Progress> gains;
    for (RequestState& state : submission_->states) {
      if (state.unread.tokens.empty()) continue;
      gains.push_back(take_first(state.unread, ceil_div(kTokensInOneTake, std::ssize(submission_->states))));
      submission_->has_news |= !state.unread.tokens.empty();
    }
    const bool has_more = submission_->has_news;
    lock.unlock();
    if (has_more) submission_->wake();
    return gains;
  }

  void stop(size_t index) override {
    const std::lock_guard lock(dispatcher_.mutex_);
    submission_->states.at(index).unread = {};
    dispatcher_.cancel({submission_, index}, name_of(FinishReason::stop));
  }

 private:
  Dispatcher& dispatcher_;
  std::shared_ptr<Submission> submission_;
};

void Dispatcher::open(ServedModel model, const Engine& engine) {
  const std::lock_guard lock(mutex_);
  model_ = std::move(model);
  publish_load(&engine);
}

std::unique_ptr<Generation> Dispatcher::submit(std::vector<Request> requests, Wake wake, Hold hold) {
  const int64_t count = std::ssize(requests);
  if (count > model_.max_requests) {
    fail(ErrorKind::invalid_input, "this asks for {} sequences, but the server runs and queues at most {}", count,
         model_.max_requests);
  }
  const auto submission = std::make_shared<Submission>(Submission{.wake = std::move(wake), .hold = std::move(hold)});
  for (Request& request : requests) {
    check_request(request, model_.vocabulary, model_.context);
    const int64_t prompt_tokens = std::ssize(request.prompt);
    submission->states.push_back({.request = std::move(request),
                                  .prompt_tokens = prompt_tokens,
                                  .last_event = Clock::now(),
                                  .unread = {.index = submission->states.size()}});
  }

  const std::lock_guard lock(mutex_);
  if (failure_) throw HttpError(503, *failure_);
  if (live_ + count > model_.max_requests) {
    throw HttpError(429, fmt::format("the queue is full: {} sequences are running or waiting, of at most {}", live_,
                                     model_.max_requests));
  }
  for (size_t index = 0; index < requests.size(); ++index) arrivals_.push_back({submission, index});
  live_ += count;
  publish_load();
  has_work_.notify_one();
  return std::make_unique<Handle>(*this, submission);
}

bool Dispatcher::flush_cache() {
  const std::lock_guard lock(mutex_);
  // Only a later request could tell, so the engine need not wake for this.
  if (live_ == 0) must_flush_ = true;
  return live_ == 0;
}

void Dispatcher::stop() {
  const std::lock_guard lock(mutex_);
  must_stop_ = true;
  has_work_.notify_one();
}

void Dispatcher::run(Engine& engine) {
  try {
    while (take_work(engine)) {
      StepResult result = engine.step();
      deliver(result, engine);
    }
  } catch (const std::exception& error) {
    fail_all(fmt::format("the device failed, and the server is stopping: {}", error.what()));
    throw;
  }
}

// Returns false once it is told to stop.
bool Dispatcher::take_work(Engine& engine) {
  std::unique_lock lock(mutex_);
  has_work_.wait(lock, [&] { return must_stop_ || !engine.idle() || !arrivals_.empty() || !cancellations_.empty(); });
  for (const RequestId id : std::exchange(cancellations_, {})) {
    engine.cancel(id);
    jobs_.erase(id);
  }
  if (std::exchange(must_flush_, false)) engine.flush_cache();
  for (const Job& job : arrivals_) {
    RequestState& state = job.state();
    if (!state.is_live) continue;
    state.id = engine.add(std::move(state.request));
    jobs_.emplace(*state.id, job);
  }
  arrivals_.clear();
  publish_load(&engine);
  return !must_stop_;
}

const Dispatcher::Job* Dispatcher::find_live(RequestId id) const {
  const auto found = jobs_.find(id);
  return found != jobs_.end() && found->second.state().is_live ? &found->second : nullptr;
}

void Dispatcher::deliver(StepResult& result, const Engine& engine) {
  std::unique_lock lock(mutex_);
  for (const RequestStart& start : result.started) {
    const Job* job = find_live(start.request);
    if (job == nullptr || std::exchange(job->state().has_started, true)) continue;
    job->state().unread.cached_tokens = start.cached_tokens;
    metrics_.count_prompt(job->state().prompt_tokens, start.cached_tokens);
  }
  for (PromptScores& scores : result.prompt_scores) {
    const Job* job = find_live(scores.request);
    if (job != nullptr) std::ranges::move(scores.tokens, std::back_inserter(job->state().unread.prompt_scores));
  }
  std::vector<std::shared_ptr<Submission>> to_wake;
  for (Output& output : result.outputs) {
    const Job* job = find_live(output.request);
    if (job == nullptr) continue;
    if (!std::exchange(job->submission->has_news, true)) to_wake.push_back(job->submission);
    deliver(output, *job);
  }
  publish_load(&engine);
  lock.unlock();
  for (const auto& submission : to_wake) submission->wake();
}

void Dispatcher::deliver(Output& output, const Job& job) {
  RequestState& state = job.state();
  const Clock::time_point now = Clock::now();
  metrics_.count_token(!std::exchange(state.has_output, true), now - std::exchange(state.last_event, now));
  job.submission->hold.add(bytes_of_token(output.token.top.size()));
  state.unread.tokens.push_back(std::move(output.token));
  state.unread.finish = output.finish;
  if (!output.finish) return;
  end(job, name_of(*output.finish));
  jobs_.erase(output.request);
}

void Dispatcher::fail_all(const std::string& message) {
  std::unique_lock lock(mutex_);
  if (!failure_) failure_ = message;
  std::vector<Job> jobs = std::exchange(arrivals_, {});
  for (auto& [id, job] : std::exchange(jobs_, {})) jobs.push_back(std::move(job));
  for (const Job& job : jobs) {
    if (!job.state().is_live) continue;
    job.submission->has_failed = true;
    end(job, name_of(FinishReason::error));
  }
  lock.unlock();
  for (const Job& job : jobs) job.submission->wake();
}

// The engine is busy with it, so it is awake, and sees this after its step.
void Dispatcher::cancel(const Job& job, std::string_view reason) {
  if (!job.state().is_live) return;
  if (job.state().id) cancellations_.push_back(*job.state().id);
  job.state().request = {};
  end(job, reason);
}

void Dispatcher::end(const Job& job, std::string_view reason) {
  job.state().is_live = false;
  --live_;
  metrics_.count_ending(reason);
}

void Dispatcher::publish_load(const Engine* engine) {
  if (engine != nullptr) status_ = engine->status();
  metrics_.set_load(status_, std::max<int64_t>(live_ - status_.running, 0));
}

}  // namespace tilewright::server
