#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/api/prompt.h"

namespace tilewright::server {

// A prompt as an answer repeats it: the client's own text, or else its ids decoded.
struct Echo {
  std::string text;
  int64_t characters = 0;
  std::vector<int64_t> offsets;  // for each token, the number of characters before it
};

Echo echo_of(const Prompt& prompt, const std::optional<Tokenizer>& tokenizer);

}  // namespace tilewright::server
