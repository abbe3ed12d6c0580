#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/generation.h"
#include "support/json/value.h"

namespace tilewright::server {

struct Prompt {
  std::string field;                // of the request, which it came from
  std::optional<std::string> text;  // if the client gave it as text
  std::vector<TokenId> ids;
};

// Refuses `needed_by` if the model has none.
const Tokenizer& require_tokenizer(const ServedModel& model, const JsonValue& needed_by);

// Refuses an id that the model lacks.
std::vector<TokenId> read_model_ids(const JsonValue& list, const ServedModel& model);

// Whether `value` is a list of strings or of lists, and so holds a prompt in each item.
bool is_batch(const JsonValue& value);

// The items of a batch, or else `value` itself.
std::vector<JsonValue> prompts_in(const JsonValue& value, const ServedModel& model);

// A string or a list of token ids, of any number of tokens.
Prompt read_prompt(const JsonValue& value, const ServedModel& model, AddSpecialTokens add_special_tokens);

// Refuses a prompt that is empty, or leaves no room in the context.
void check_length(const Prompt& prompt, const ServedModel& model);

// One prompt or a batch. Each is checked before the next is tokenised, so that a refusal is quick.
std::vector<Prompt> read_prompts(const JsonValue& value, const ServedModel& model, AddSpecialTokens add_special_tokens);

// The fields of a body that read_chat_prompt reads.
inline constexpr auto kChatPromptFields = std::to_array<std::string_view>(
    {"messages", "add_generation_prompt", "add_special_tokens", "chat_template_kwargs"});

// The messages of `body`, through the model's chat template.
Prompt read_chat_prompt(const JsonValue& body, const ServedModel& model);

AddSpecialTokens read_add_special_tokens(const JsonValue& body, bool fallback);

}  // namespace tilewright::server
