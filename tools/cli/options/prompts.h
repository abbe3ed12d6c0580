#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/schedule/request.h"

namespace tilewright::cli {

// What a user asks `generate` for.
struct Prompt {
  std::string origin;               // begins an error about it, like "prompts.jsonl, line 3"
  std::optional<std::string> text;  // without it, request.prompt already holds ids
  Request request;
};

// Like "1,2,3", with or without brackets and spaces.
std::vector<TokenId> parse_token_ids(std::string_view text);

// JSON Lines; "-" is standard input. `defaults` holds whatever a line leaves out, and its seed goes up by one a prompt.
std::vector<Prompt> read_prompts(const std::string& file, const Request& defaults);

}  // namespace tilewright::cli
