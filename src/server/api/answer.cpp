#include "server/api/answer.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <random>
#include <utility>

#include "support/field_error.h"
#include "support/strings.h"

namespace tilewright::server {
namespace {

// An answer is held in memory, where these could otherwise take gigabytes.
constexpr int64_t kMaxTopEntries = int64_t{1} << 22;

// What the engine is asked for. A longer answer than the context holds is refused, as the client may count on its size.
int64_t tokens_to_draw(const Question& question, int64_t context) {
  const Prompt& prompt = question.prompt;
  const Settings& settings = *question.settings;
  const int64_t room = context - std::ssize(prompt.ids);
  if (settings.max_tokens && *settings.max_tokens > room) {
    throw ContextOverflow(settings.max_tokens_field,
                          fmt::format("{} is {}, and the {} tokens of {} leave room for {}", settings.max_tokens_field,
                                      *settings.max_tokens, prompt.ids.size(), prompt.field, room),
                          context);
  }
  return std::max<int64_t>(settings.max_tokens.value_or(room), 1);
}

void check_size(std::span<const Question> questions, const ServedModel& model) {
  int64_t choices = 0;
  int64_t top_entries = 0;
  for (const Question& question : questions) {
    const Request& request = question.settings->request;
    const int64_t scored =
        tokens_to_draw(question, model.context) + (request.prompt_logprobs ? std::ssize(question.prompt.ids) : 0);
    choices += question.settings->samples;
    top_entries += question.settings->samples * scored * request.sampling.top_logprobs;
  }
  if (choices > model.max_requests) {
    refuse_field("n", "n makes {} choices, and the server holds at most {}", choices, model.max_requests);
  }
  if (top_entries > kMaxTopEntries) {
    refuse_field("logprobs", "the answer could list {} top logprobs, and the limit is {}; lower {}", top_entries,
                 kMaxTopEntries, questions.front().settings->max_tokens_field);
  }
}

// What a question and its choices keep, but for their output.
size_t bytes_of_question(const Question& question) {
  const Settings& settings = *question.settings;
  const size_t tokens = question.prompt.ids.size();
  size_t bytes = tokens * sizeof(TokenId) + (question.prompt.text ? question.prompt.text->size() : 0);
  if (question.echo) bytes += question.echo->text.capacity() + question.echo->offsets.capacity() * sizeof(int64_t);
  bytes += settings.stop_tokens.size() * sizeof(TokenId) + settings.request.logit_bias.size() * sizeof(LogitBias);
  for (const std::string& stop : settings.stop_strings) bytes += kAllocationBytes + stop.size();
  constexpr size_t kBytesOfChoice = 1024;  // with its place in the dispatcher
  const size_t scored = settings.request.prompt_logprobs ? tokens : 0;
  return bytes + settings.samples * (kBytesOfChoice + scored * bytes_of_token(settings.request.sampling.top_logprobs));
}

// An estimate of the memory that it takes to write out what follows `sent`, in any format.
size_t bytes_to_write(const Choice& choice, const Sent& sent) {
  constexpr size_t kBytesOfId = 8, kBytesOfScore = 96;
  const size_t scored = choice.tokens().size() - sent.tokens + (sent.anything ? 0 : choice.prompt_scores().size());
  size_t bytes = choice.text().size() - sent.text_bytes + choice.reasoning().size() - sent.reasoning_bytes +
                 scored * kBytesOfScore * (1 + choice.settings().request.sampling.top_logprobs);
  for (const ToolCall& call : choice.calls().subspan(sent.calls)) bytes += call.name.size() + call.arguments.size();
  if (!sent.anything)
    bytes += choice.prompt().ids.size() * kBytesOfId + (choice.echo() ? choice.echo()->text.size() : 0);
  return bytes * kCopiesWhileWriting;
}

// Text is written a piece at a time, as the client takes it, since it is many times the size of the tokens.
class AnswerSource final : public BodySource {
 public:
  AnswerSource(std::vector<Choice> choices, Hold hold, std::unique_ptr<Generation> generation,
               std::unique_ptr<AnswerFormat> format, bool streams, Wake wake)
      : choices_(std::move(choices)),
        sent_(choices_.size()),
        unfinished_(choices_.size()),
        hold_(std::move(hold)),
        generation_(std::move(generation)),
        format_(std::move(format)),
        streams_(streams),
        wake_(std::move(wake)) {}

  bool pull(std::string& out) override {
    if (backlog_.empty()) std::ranges::move(generation_->take(), std::back_inserter(backlog_));
    while (!backlog_.empty() && out.size() < kPieceBytes) {
      if (record(backlog_.front(), out)) backlog_.pop_front();
    }
    if (unfinished_ == 0 && (streams_ ? end_stream(out) : write_choices(out))) return true;
    // A wake may have been spent on the backlog, so the pull that clears it is followed by another.
    if (std::exchange(had_backlog_, !backlog_.empty()) || out.size() >= kPieceBytes) wake_();
    return false;
  }

 private:
  static void write_event(std::string_view data, std::string& out) { out.append("data: ").append(data).append("\n\n"); }

  // Returns false if the piece is full first, and leaves the rest in `progress`.
  bool record(Progress& progress, std::string& out) {
    Choice& choice = choices_[progress.index];
    choice.note(progress);
    const size_t text_bytes = choice.bytes_of_text();
    size_t i = 0;
    for (; i < progress.tokens.size() && !choice.ending() && out.size() < kPieceBytes; ++i) {
      const bool is_last = i + 1 == progress.tokens.size();
      choice.add(std::move(progress.tokens[i]), is_last ? progress.finish : std::nullopt);
      if (streams_ && (is_last || choice.ending() || !format_->is_cumulative())) send(progress.index, out);
      if (!choice.ending()) continue;
      --unfinished_;
      if (!progress.finish) generation_->stop(progress.index);
    }
    hold_.add(std::max(choice.bytes_of_text(), text_bytes) - text_bytes);
    progress.tokens.erase(progress.tokens.begin(), progress.tokens.begin() + static_cast<ptrdiff_t>(i));
    return progress.tokens.empty() || choice.ending();
  }

  void send(size_t index, std::string& out) {
    Hold writing = hold_.another();
    writing.reserve(bytes_to_write(choices_[index], format_->is_cumulative() ? Sent() : sent_[index]));
    write_event(format_->event(choices_, index, sent_[index]).text(), out);
    const Choice& choice = choices_[index];
    sent_[index] = {choice.tokens().size(), choice.text().size(), choice.reasoning().size(), choice.calls().size(),
                    true};
  }

  bool end_stream(std::string& out) const {
    if (const auto event = format_->last_event(choices_)) write_event(event->text(), out);
    write_event("[DONE]", out);
    return true;
  }

  bool write_choices(std::string& out) {
    for (; written_ < choices_.size() && out.size() < kPieceBytes; ++written_) {
      Hold writing = hold_.another();
      writing.reserve(bytes_to_write(choices_[written_], {}));
      out.append(written_ == 0 ? format_->opening() : ",").append(format_->whole_choice(choices_, written_).text());
    }
    if (written_ < choices_.size()) return false;
    out += format_->closing(choices_);
    return true;
  }

  std::vector<Choice> choices_;
  std::vector<Sent> sent_;
  size_t unfinished_;
  size_t written_ = 0;  // choices of a whole answer
  Hold hold_;
  std::unique_ptr<Generation> generation_;
  std::deque<Progress> backlog_;  // taken, and not yet recorded
  bool had_backlog_ = false;
  std::unique_ptr<AnswerFormat> format_;
  bool streams_;
  Wake wake_;
};

}  // namespace

HttpResponse answer(GenerationService& service, std::vector<Question> questions, std::unique_ptr<AnswerFormat> format,
                    bool streams, const HttpRequest& http) {
  const ServedModel& model = service.model();
  check_size(questions, model);
  Hold hold(http.share);
  std::vector<Choice> choices;
  std::vector<Request> requests;
  for (Question& unshared : questions) {
    if (unshared.settings->echoes) unshared.echo = echo_of(unshared.prompt, model.tokenizer);
    hold.reserve(bytes_of_question(unshared));
    const auto question = std::make_shared<const Question>(std::move(unshared));
    Request request = question->settings->request;
    request.prompt = question->prompt.ids;
    request.max_tokens =
        std::min(tokens_to_draw(*question, model.context), model.defaults.max_new_tokens.value_or(model.context));
    for (int64_t sample = 0; sample < question->settings->samples; ++sample) {
      choices.emplace_back(question, sample, model.tokenizer);
      requests.push_back(request);
      request.sampling.seed = static_cast<int64_t>(static_cast<uint64_t>(request.sampling.seed) + 1);
    }
  }
  auto generation = service.submit(std::move(requests), http.wake, hold.another());
  HttpResponse response{.content_type = std::string(streams ? kEventStream : kJson)};
  response.source = std::make_unique<AnswerSource>(std::move(choices), std::move(hold), std::move(generation),
                                                   std::move(format), streams, http.wake);
  return response;
}

std::string new_answer_id() {
  static const uint64_t kProcess = std::mt19937_64(std::random_device()())();
  static std::atomic<uint64_t> count;
  return hash_text(fmt::format("{} {}", kProcess, count++));
}

}  // namespace tilewright::server
