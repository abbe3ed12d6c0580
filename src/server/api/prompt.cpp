#include "server/api/prompt.h"

#include <utility>

#include "engine/schedule/request_json.h"
#include "support/field_error.h"

namespace tilewright::server {
namespace {

// Real text has about 4. The bound spares the time of tokenising what could never fit.
constexpr int64_t kMaxBytesPerToken = 64;

}  // namespace

std::vector<TokenId> encode(std::string_view text, const JsonValue& origin, const ServedModel& model,
                            AddSpecialTokens add_special_tokens) {
  if (const int64_t max = kMaxBytesPerToken * model.context; std::ssize(text) > max) {
    throw ContextOverflow(origin.path(),
                          fmt::format("{} has {} bytes, over the limit of {}", origin.path(), text.size(), max),
                          model.context);
  }
  return require_tokenizer(model, origin).encode(text, add_special_tokens);
}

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
  throw ContextOverflow(prompt.field, fmt::format("{} has {} tokens", prompt.field, prompt.ids.size()), model.context);
}

std::vector<Prompt> read_prompts(const JsonValue& value, const ServedModel& model,
                                 AddSpecialTokens add_special_tokens) {
  std::vector<Prompt> prompts;
  for (const JsonValue& item : prompts_in(value, model)) {
    check_length(prompts.emplace_back(read_prompt(item, model, add_special_tokens)), model);
  }
  return prompts;
}

AddSpecialTokens read_add_special_tokens(const JsonValue& body, bool fallback) {
  return body["add_special_tokens"].flag_or(fallback) ? AddSpecialTokens::yes : AddSpecialTokens::no;
}

}  // namespace tilewright::server
