#include <array>
#include <utility>

#include "server/api/chat_prompt.h"
#include "server/api/detokenized.h"
#include "server/api/fields.h"
#include "server/api/handlers.h"
#include "server/api/logprobs.h"
#include "server/api/prompt.h"

namespace tilewright::server {
namespace {

constexpr auto kTokenizeFields = std::to_array<std::string_view>({"model", "return_token_strs"});
constexpr auto kTextFields = std::to_array<std::string_view>({"prompt", "add_special_tokens"});
constexpr auto kDetokenizeFields = std::to_array<std::string_view>({"model", "tokens", "skip_special_tokens"});

// A batch gets a list, and anything else its one value.
template <class Value>
void add_one_or_all(JsonObject& json, std::string_view name, const std::vector<Value>& values, bool batch) {
  batch ? json.add(name, values) : json.add(name, values.front());
}

std::vector<std::string> names_of(const std::vector<TokenId>& ids, const ServedModel& model) {
  const TokenNames names(model.tokenizer, false);
  std::vector<std::string> named;
  named.reserve(ids.size());
  for (const TokenId id : ids) named.push_back(names.name(id));
  return named;
}

std::vector<Prompt> read_texts(const JsonValue& body, const HttpRequest& request, const ServedModel& model) {
  if (body["messages"]) {
    if (body["prompt"]) body["prompt"].refuse("a request has it or messages, but not both");
    refuse_other_fields(body, {kTokenizeFields, kChatPromptFields});
    return {read_chat(body, request.body, model).prompt};
  }
  refuse_other_fields(body, {kTokenizeFields, kTextFields});
  const JsonValue prompt = body["prompt"];
  if (!(is_batch(prompt) ? prompt.item(0) : prompt).is_text()) {
    prompt.refuse("expected a string or a list of strings, or else messages");
  }
  std::vector<Prompt> prompts;
  for (const JsonValue& item : prompts_in(prompt, model)) {
    prompts.push_back(read_prompt(item, model, read_add_special_tokens(body, true)));
  }
  return prompts;
}

}  // namespace

HttpResponse tokenize(GenerationService& service, const HttpRequest& request) {
  const ServedModel& model = service.model();
  const JsonValue body = parse_body(request);
  check_model_field(body, model);
  const bool with_names = body["return_token_strs"].flag_or(false);
  std::vector<size_t> counts;
  std::vector<std::vector<TokenId>> ids;
  std::vector<std::vector<std::string>> names;
  Hold writing(request.share);
  for (Prompt& prompt : read_texts(body, request, model)) {
    constexpr size_t kBytesOfId = 8, kBytesOfName = 24;
    writing.reserve(prompt.ids.size() * (kBytesOfId + (with_names ? kBytesOfName : 0)) * kCopiesWhileWriting);
    counts.push_back(prompt.ids.size());
    if (with_names) names.push_back(names_of(prompt.ids, model));
    ids.push_back(std::move(prompt.ids));
  }
  const bool batch = is_batch(body["prompt"]);
  JsonObject json;
  add_one_or_all(json, "tokens", ids, batch);
  add_one_or_all(json, "count", counts, batch);
  if (with_names) add_one_or_all(json, "token_strs", names, batch);
  return {.body = json.add("max_model_len", model.context).text()};
}

HttpResponse detokenize(GenerationService& service, const HttpRequest& request) {
  const ServedModel& model = service.model();
  const JsonValue body = parse_body(request);
  check_model_field(body, model);
  refuse_other_fields(body, {kDetokenizeFields});
  const JsonValue tokens = body["tokens"];
  const Tokenizer& tokenizer = require_tokenizer(model, tokens);
  const DecodeOptions options{.keep_special_tokens = !body["skip_special_tokens"].flag_or(false)};
  const bool batch = is_batch(tokens);
  std::vector<std::vector<TokenId>> lists(batch ? tokens.size() : 1);
  for (size_t i = 0; i < lists.size(); ++i) lists[i] = read_model_ids(batch ? tokens.item(i) : tokens, model);
  return {.source = detokenized(std::move(lists), batch, tokenizer, options, request)};
}

}  // namespace tilewright::server
