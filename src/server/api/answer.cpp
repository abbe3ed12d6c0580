#include "server/api/answer.h"

#include <algorithm>
#include <atomic>
#include <random>
#include <utility>

#include "core/strings.h"
#include "engine/field_error.h"

namespace tilewright::server {
namespace {

// An answer is held in memory, where these could otherwise take gigabytes.
constexpr int64_t kMostTopEntries = int64_t{1} << 22;

// What the engine is asked for. A longer answer than the context holds is refused, as the client may count on its size.
int64_t tokens_to_draw(const Question& question, int64_t context) {
  const Prompt& prompt = question.prompt;
  const Settings& settings = *question.settings;
  const int64_t room = context - std::ssize(prompt.ids);
  if (settings.max_tokens && *settings.max_tokens > room) {
    refuse_field(settings.max_tokens_field,
                 "{} is {}, but the maximum context length is {}, and the {} tokens of {} leave room for {}",
                 settings.max_tokens_field, *settings.max_tokens, context, prompt.ids.size(), prompt.field, room);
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
  if (choices > model.most_requests) {
    refuse_field("n", "n makes {} choices, and the server holds at most {}", choices, model.most_requests);
  }
  if (top_entries > kMostTopEntries) {
    refuse_field("logprobs", "the answer could list {} top logprobs, and the limit is {}; lower {}", top_entries,
                 kMostTopEntries, questions.front().settings->max_tokens_field);
  }
}

class AnswerSource final : public BodySource {
 public:
  AnswerSource(std::vector<Choice> choices, std::unique_ptr<Generation> generation,
               std::unique_ptr<AnswerFormat> format, bool streams)
      : choices_(std::move(choices)),
        sent_(choices_.size()),
        unfinished_(choices_.size()),
        generation_(std::move(generation)),
        format_(std::move(format)),
        streams_(streams) {}

  bool pull(std::string& out) override {
    for (Progress& progress : generation_->take()) record(progress, out);
    if (unfinished_ > 0) return false;
    if (!streams_) {
      out += format_->whole(choices_);
      return true;
    }
    if (const auto event = format_->last_event(choices_)) write_event(event->text(), out);
    write_event("[DONE]", out);
    return true;
  }

 private:
  static void write_event(std::string_view data, std::string& out) { out.append("data: ").append(data).append("\n\n"); }

  void record(Progress& progress, std::string& out) {
    Choice& choice = choices_[progress.index];
    choice.note(progress);
    for (size_t i = 0; i < progress.tokens.size() && !choice.ending(); ++i) {
      const bool is_last = i + 1 == progress.tokens.size();
      choice.add(std::move(progress.tokens[i]), is_last ? progress.finish : std::nullopt);
      if (streams_ && (is_last || choice.ending() || !format_->is_cumulative())) send(progress.index, out);
      if (!choice.ending()) continue;
      --unfinished_;
      if (!progress.finish) generation_->stop(progress.index);
    }
  }

  void send(size_t index, std::string& out) {
    write_event(format_->event(choices_, index, sent_[index]).text(), out);
    sent_[index] = {choices_[index].tokens().size(), choices_[index].text().size(), true};
  }

  std::vector<Choice> choices_;
  std::vector<Sent> sent_;
  size_t unfinished_;
  std::unique_ptr<Generation> generation_;
  std::unique_ptr<AnswerFormat> format_;
  bool streams_;
};

}  // namespace

HttpResponse answer(GenerationService& service, std::vector<Question> questions, std::unique_ptr<AnswerFormat> format,
                    bool streams, const Wake& wake) {
  const ServedModel& model = service.model();
  check_size(questions, model);
  std::vector<Choice> choices;
  std::vector<Request> requests;
  for (Question& unshared : questions) {
    const auto question = std::make_shared<const Question>(std::move(unshared));
    Request request = question->settings->request;
    request.prompt = question->prompt.ids;
    request.max_tokens = tokens_to_draw(*question, model.context);
    for (int64_t sample = 0; sample < question->settings->samples; ++sample) {
      choices.emplace_back(question, sample, model.tokenizer);
      requests.push_back(request);
      request.sampling.seed = static_cast<int64_t>(static_cast<uint64_t>(request.sampling.seed) + 1);
    }
  }
  HttpResponse response{.content_type = std::string(streams ? kEventStream : kJson)};
  response.source = std::make_unique<AnswerSource>(std::move(choices), service.submit(std::move(requests), wake),
                                                   std::move(format), streams);
  return response;
}

std::string new_answer_id() {
  static const uint64_t kProcess = std::mt19937_64(std::random_device()())();
  static std::atomic<uint64_t> count;
  return hash_text(fmt::format("{} {}", kProcess, count++));
}

}  // namespace tilewright::server
