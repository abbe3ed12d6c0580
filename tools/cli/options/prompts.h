#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/schedule/request.h"
#include "support/json/value.h"

namespace tilewright::cli {

// What a user asks `generate` for.
struct Prompt {
  std::string origin;  // begins an error about it, like "prompts.jsonl, line 3"
  // Without one of these two, request.prompt already holds ids.
  std::optional<std::string> text;
  JsonValue chat;  // an object with `messages`, as the server takes it
  Request request;
};

// For --chat: makes the text, if there is one, a user's message.
void turn_into_chat(Prompt& prompt);

// Like "1,2,3", with or without brackets and spaces.
std::vector<TokenId> parse_token_ids(std::string_view text);

// JSON Lines; "-" is standard input. `defaults` holds whatever a line leaves out, and its seed goes up by one a prompt.
std::vector<Prompt> read_prompts(const std::string& file, const Request& defaults);

}  // namespace tilewright::cli
