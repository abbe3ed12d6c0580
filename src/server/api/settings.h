#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/schedule/request_json.h"
#include "server/generation.h"
#include "support/json/value.h"
#include "text/answer_parser.h"

namespace tilewright::server {

// How to answer a prompt.
struct Settings {
  Request request;                    // but for its prompt and its max_tokens
  std::optional<int64_t> max_tokens;  // none runs to the end of the context; 0 only reads the prompt
  std::string max_tokens_field;
  int64_t samples = 1;  // each with the next seed
  std::vector<std::string> stop_strings;
  std::vector<TokenId> stop_tokens;  // sorted
  bool keeps_stop = false;           // in the text, be it a string or a token
  bool echoes = false;               // the answer begins with the prompt
  DecodeOptions decoding;
  AnswerSyntax syntax;                 // of a chat's answers
  std::vector<TokenId> marker_tokens;  // special ones, which that syntax needs spelled out
  bool ends_at_first_call = false;
};

// Beside kSamplingFields, the fields that read_settings reads, or that can't change its result.
inline constexpr auto kSettingsFields = std::to_array<std::string_view>(
    {"seed", "sampling_seed", "n", "best_of", "stop", "stop_token_ids", "include_stop_str_in_output", "no_stop_trim",
     "min_tokens", "min_new_tokens", "skip_special_tokens", "spaces_between_special_tokens"});

// Routes differ in what they call the limit on new tokens, and in its default. A null means no limit.
struct LengthField {
  std::string_view name;
  std::optional<int64_t> fallback;
};

// From an object, which may be absent. It takes both vLLM's and SGLang's spelling of a field.
Settings read_settings(const JsonValue& object, const LengthField& length, const ServedModel& model);

// How many of the likeliest tokens to list beside each one.
int32_t read_top_count(const JsonValue& count);

}  // namespace tilewright::server
