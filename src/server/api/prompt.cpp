#include "server/api/prompt.h"

#include <utility>

#include "engine/schedule/request_json.h"
#include "server/api/fields.h"
#include "support/field_error.h"
#include "support/json/object.h"

namespace tilewright::server {
namespace {

// Real text has about 4. The bound spares the time of tokenising what could never fit.
constexpr int64_t kMaxBytesPerToken = 64;

constexpr auto kMessageFields = std::to_array<std::string_view>({"role", "content", "name", "reasoning_content"});
constexpr auto kPartFields = std::to_array<std::string_view>({"type", "text", "cache_control"});

std::vector<TokenId> encode(std::string_view text, const JsonValue& origin, const ServedModel& model,
                            AddSpecialTokens add_special_tokens) {
  if (const int64_t max = kMaxBytesPerToken * model.context; std::ssize(text) > max) {
    origin.refuse(
        fmt::format("its {} bytes pass the limit of {} for a context of {} tokens", text.size(), max, model.context));
  }
  return require_tokenizer(model, origin).encode(text, add_special_tokens);
}

std::string read_role(const JsonValue& value) {
  std::string role = value.text();
  if (role == "developer") return "system";
  if (role == "system" || role == "user" || role == "assistant") return role;
  if (role == "tool" || role == "function") value.refuse("this server doesn't support tools", ErrorKind::unsupported);
  value.refuse("expected system, developer, user or assistant");
}

// Most templates expect a string, so parts are joined as vLLM joins them.
std::string read_content(const JsonValue& content) {
  if (content.is_text()) return content.text();
  if (!content.is_list()) content.refuse("expected a string, or a list of text parts");
  std::string text;
  for (size_t i = 0; i < content.size(); ++i) {
    const JsonValue part = content.item(i);
    if (part["type"].text() != "text") {
      part["type"].refuse("this server doesn't support anything but text", ErrorKind::unsupported);
    }
    refuse_other_fields(part, {kPartFields});
    text.append(i == 0 ? "" : "\n").append(part["text"].text());
  }
  return text;
}

JsonObject read_message(const JsonValue& message) {
  const std::string role = read_role(message["role"]);
  refuse_other_fields(message, {kMessageFields});
  JsonObject read;
  read.add("role", role);
  read.add("content", role == "assistant" && !message["content"] ? "" : read_content(message["content"]));
  for (const std::string_view key : {"name", "reasoning_content"}) {
    if (message[key]) read.add(key, message[key].text());
  }
  return read;
}

std::string read_template_variables(const JsonValue& variables) {
  if (!variables) return "{}";
  // transformers takes these as its own arguments, so the template would not see them.
  for (const std::string_view key : {"messages", "add_generation_prompt", "continue_final_message", "chat_template"}) {
    if (variables[key]) variables[key].refuse("it is no variable of the template", ErrorKind::unsupported);
  }
  return variables.dump();
}

}  // namespace

const Tokenizer& require_tokenizer(const ServedModel& model, const JsonValue& needed_by) {
  if (!model.tokenizer) needed_by.refuse("the model has no tokenizer, so it deals only in token ids");
  return *model.tokenizer;
}

std::vector<TokenId> read_model_ids(const JsonValue& list, const ServedModel& model) {
  return read_token_ids(list, model.vocabulary - 1);
}

bool is_batch(const JsonValue& value) {
  return value.is_list() && (value.item(0).is_text() || value.item(0).is_list());
}

std::vector<JsonValue> prompts_in(const JsonValue& value, const ServedModel& model) {
  if (!is_batch(value)) return {value};
  if (std::cmp_greater(value.size(), model.max_requests)) {
    value.refuse(fmt::format("it has {} prompts, and the server holds at most {}", value.size(), model.max_requests));
  }
  return value.items();
}

Prompt read_prompt(const JsonValue& value, const ServedModel& model, AddSpecialTokens add_special_tokens) {
  if (value.is_text()) {
    const std::string text = value.text();
    return {.field = value.path(), .text = text, .ids = encode(text, value, model, add_special_tokens)};
  }
  if (!value.is_list()) value.refuse("expected a string, a list of token ids, or a list of either");
  return {.field = value.path(), .ids = read_model_ids(value, model)};
}

void check_length(const Prompt& prompt, const ServedModel& model) {
  if (prompt.ids.empty()) refuse_field(prompt.field, "{} has no tokens", prompt.field);
  if (std::ssize(prompt.ids) < model.context) return;
  refuse_field(prompt.field, "{} has {} tokens, but the maximum context length is {}, output included", prompt.field,
               prompt.ids.size(), model.context);
}

std::vector<Prompt> read_prompts(const JsonValue& value, const ServedModel& model,
                                 AddSpecialTokens add_special_tokens) {
  std::vector<Prompt> prompts;
  for (const JsonValue& item : prompts_in(value, model)) {
    check_length(prompts.emplace_back(read_prompt(item, model, add_special_tokens)), model);
  }
  return prompts;
}

Prompt read_chat_prompt(const JsonValue& body, const ServedModel& model) {
  const JsonValue messages = body["messages"];
  if (messages.size() == 0) messages.refuse("expected at least one message");
  if (std::cmp_greater(messages.size(), model.context)) {
    messages.refuse(fmt::format("its {} messages can't fit in a context of {} tokens", messages.size(), model.context));
  }
  std::vector<JsonObject> read;
  for (const JsonValue& message : messages.items()) read.push_back(read_message(message));
  const ChatOptions options{.add_generation_prompt = body["add_generation_prompt"].flag_or(true),
                            .variables = read_template_variables(body["chat_template_kwargs"])};
  if (!model.chat_template) messages.refuse("the model has no chat template; send a prompt to /v1/completions");
  const std::string text = model.chat_template->render_json(JsonObject::spell(read), options);
  return {.field = messages.path(), .ids = encode(text, messages, model, read_add_special_tokens(body, false))};
}

AddSpecialTokens read_add_special_tokens(const JsonValue& body, bool fallback) {
  return body["add_special_tokens"].flag_or(fallback) ? AddSpecialTokens::yes : AddSpecialTokens::no;
}

}  // namespace tilewright::server
