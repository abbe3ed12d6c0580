#include "server/api/openai_format.h"

#include <chrono>

#include "server/api/logprobs.h"

namespace tilewright::server {
namespace {

// A prompt counts once, however many samples it has.
JsonObject usage_of(std::span<const Choice> choices) {
  int64_t prompt = 0;
  int64_t cached = 0;
  int64_t completion = 0;
  for (const Choice& choice : choices) {
    completion += std::ssize(choice.tokens());
    if (choice.sample() != choices.front().sample()) continue;
    prompt += std::ssize(choice.prompt().ids);
    cached += choice.cached_tokens();
  }
  JsonObject usage;
  usage.add("prompt_tokens", prompt).add("completion_tokens", completion).add("total_tokens", prompt + completion);
  return usage.add("prompt_tokens_details", JsonObject().add("cached_tokens", cached));
}

std::optional<std::string_view> finish_reason_of(const Choice& choice) {
  const std::optional<Ending>& ending = choice.ending();
  if (!ending) return std::nullopt;
  return ending->reason == FinishReason::stop && !choice.calls().empty() ? "tool_calls" : name_of(ending->reason);
}

// `number` counts all the calls of the chat.
std::string new_call_id(const CallFormat& format, const ToolCall& call, size_t number) {
  constexpr size_t kMistralsLength = 9, kOpenAisLength = 24;
  if (format.ids == CallIds::name_and_number) return fmt::format("functions.{}:{}", call.name, number);
  if (format.ids == CallIds::nine_characters) return new_answer_id().substr(0, kMistralsLength);
  return "call_" + new_answer_id().substr(0, kOpenAisLength);
}

// The whole answer and a stream's events differ only in how much of each choice they hold.
class OpenAiFormat : public AnswerFormat {
 public:
  struct Kind {
    std::string_view id_prefix, whole_object, event_object;
  };

  OpenAiFormat(const ServedModel& model, const OpenAiOptions& options, const Kind& kind)
      : model_(&model),
        options_(options),
        names_(model.tokenizer, options.names_tokens_by_id),
        kind_(kind),
        id_(std::string(kind.id_prefix) + new_answer_id()) {}

  std::string opening() const final {
    const std::string empty = envelope(kind_.whole_object, {}).text();
    return empty.substr(0, empty.rfind(']'));
  }

  JsonObject whole_choice(std::span<const Choice> choices, size_t index) const final {
    return spell(choices[index], index, {}, false);
  }

  std::string closing(std::span<const Choice> choices) const final {
    return R"(],"usage":)" + usage_of(choices).text() + "}";
  }

  JsonObject event(std::span<const Choice> choices, size_t index, const Sent& sent) const final {
    JsonObject event = envelope(kind_.event_object, {spell(choices[index], index, sent, true)});
    if (options_.running_usage) return event.add("usage", usage_of(choices.subspan(index, 1)));
    if (options_.final_usage) event.add("usage", std::nullopt);
    return event;
  }

  std::optional<JsonObject> last_event(std::span<const Choice> choices) const final {
    if (!options_.final_usage) return std::nullopt;
    return envelope(kind_.event_object, {}).add("usage", usage_of(choices));
  }

 protected:
  const OpenAiOptions& options() const { return options_; }
  const TokenNames& names() const { return names_; }

 private:
  // Adds the text and the log-probabilities that follow `sent`.
  virtual void add_content(JsonObject& json, const Choice& choice, const Sent& sent, bool streams) const = 0;

  JsonObject envelope(std::string_view object, const std::vector<JsonObject>& choices) const {
    JsonObject json;
    json.add("id", id_).add("object", object).add("created", created_).add("model", model_->name);
    return json.add("choices", choices);
  }

  JsonObject spell(const Choice& choice, size_t index, const Sent& sent, bool streams) const {
    JsonObject json;
    json.add("index", index);
    add_content(json, choice, sent, streams);
    json.add("finish_reason", finish_reason_of(choice));
    if (!options_.token_ids) return json;
    if (!sent.anything) json.add("prompt_token_ids", choice.prompt().ids);
    return json.add("token_ids", ids_of(std::span(choice.tokens()).subspan(sent.tokens)));
  }

  const ServedModel* model_;
  OpenAiOptions options_;
  TokenNames names_;
  Kind kind_;
  std::string id_;
  int64_t created_ = seconds_since_epoch();
};

class CompletionFormat final : public OpenAiFormat {
 public:
  CompletionFormat(const ServedModel& model, const OpenAiOptions& options)
      : OpenAiFormat(model, options, {"cmpl-", "text_completion", "text_completion"}) {}

 private:
  void add_content(JsonObject& json, const Choice& choice, const Sent& sent, bool /*streams*/) const override {
    const std::optional<Echo>& echo = choice.echo();
    json.add("text", (echo && !sent.anything ? echo->text : "") + choice.text().substr(sent.text_bytes));
    json.add("logprobs", options().logprobs ? std::optional(logprobs_of(choice, sent)) : std::nullopt);
  }

  JsonObject logprobs_of(const Choice& choice, const Sent& sent) const {
    CompletionLogprobs logprobs(names());
    const std::optional<Echo>& echo = choice.echo();
    if (echo && !sent.anything) {
      logprobs.add_unscored(choice.prompt().ids.front(), 0);
      const std::vector<SampledToken>& scores = choice.prompt_scores();
      for (size_t i = 0; i < scores.size(); ++i) logprobs.add(scores[i], echo->offsets[i + 1]);
    }
    for (size_t i = sent.tokens; i < choice.tokens().size(); ++i) {
      logprobs.add(choice.tokens()[i], (echo ? echo->characters : 0) + choice.offsets()[i]);
    }
    return logprobs.json();
  }
};

class ChatFormat final : public OpenAiFormat {
 public:
  ChatFormat(const ServedModel& model, const OpenAiOptions& options)
      : OpenAiFormat(model, options, {"chatcmpl-", "chat.completion", "chat.completion.chunk"}) {}

 private:
  // The role comes with the first token, because load generators time the first event.
  void add_content(JsonObject& json, const Choice& choice, const Sent& sent, bool streams) const override {
    JsonObject message;
    if (!sent.anything) message.add("role", "assistant");
    const std::string_view content = std::string_view(choice.text()).substr(sent.text_bytes);
    message.add("content",
                !streams && content.empty() && !choice.calls().empty() ? std::nullopt : std::optional(content));
    // vLLM's name, and SGLang's.
    if (const std::string_view reasoning = choice.reasoning().substr(sent.reasoning_bytes);
        options().reasoning && !reasoning.empty()) {
      message.add("reasoning", reasoning).add("reasoning_content", reasoning);
    }
    if (choice.calls().size() > sent.calls) message.add("tool_calls", calls_of(choice, sent.calls, streams));
    json.add(streams ? "delta" : "message", message);
    const auto tokens = std::span(choice.tokens()).subspan(sent.tokens);
    json.add("logprobs", options().logprobs ? std::optional(chat_logprobs(tokens, names())) : std::nullopt);
  }

  std::vector<JsonObject> calls_of(const Choice& choice, size_t first, bool streams) const {
    std::vector<JsonObject> calls;
    for (size_t i = first; i < choice.calls().size(); ++i) {
      const ToolCall& call = choice.calls()[i];
      JsonObject& json = calls.emplace_back();
      if (streams) json.add("index", i);
      json.add("id", new_call_id(*choice.settings().syntax.calls, call, options().earlier_calls + i));
      json.add("type", "function")
          .add("function", JsonObject().add("name", call.name).add("arguments", call.arguments));
    }
    return calls;
  }
};

}  // namespace

std::unique_ptr<AnswerFormat> completion_format(const ServedModel& model, const OpenAiOptions& options) {
  return std::make_unique<CompletionFormat>(model, options);
}

std::unique_ptr<AnswerFormat> chat_format(const ServedModel& model, const OpenAiOptions& options) {
  return std::make_unique<ChatFormat>(model, options);
}

int64_t seconds_since_epoch() { return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now()); }

}  // namespace tilewright::server
