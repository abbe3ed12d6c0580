#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/generation.h"
#include "support/field_error.h"
#include "support/json/value.h"

namespace tilewright::server {

struct Prompt {
  std::string field;                // of the request, which it came from
  std::optional<std::string> text;  // if the client gave it as text
  std::vector<TokenId> ids;
};

// LiteLLM looks for these words, and LangChain for the code among them. A client then shortens its chat.
class ContextOverflow : public FieldError {
 public:
  static constexpr std::string_view kCode = "context_length_exceeded";

  ContextOverflow(const std::string& field, const std::string& excess, int64_t context)
      : FieldError(ErrorKind::invalid_input, field,
                   fmt::format("This model's maximum context length is {} tokens, output included, but {} ({})",
                               context, excess, kCode)) {}
};

// Refuses `origin` if the text could never fit.
std::vector<TokenId> encode(std::string_view text, const JsonValue& origin, const ServedModel& model,
                            AddSpecialTokens add_special_tokens);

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

AddSpecialTokens read_add_special_tokens(const JsonValue& body, bool fallback);

}  // namespace tilewright::server
