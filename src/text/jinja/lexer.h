#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/error.h"

namespace tilewright::jinja {

struct Token {
  enum class Kind { text, output_begin, block_begin, tag_end, name, string, integer, real, symbol, end };

  Kind kind;
  std::string text;  // a string's escapes are resolved
  int line;
};

// Applies trim_blocks, lstrip_blocks and the `-` and `+` marks, and drops comments. The last token is `end`.
std::vector<Token> tokenize(std::string_view source);

[[noreturn]] void fail_at_line(ErrorKind kind, int line, std::string_view message);

}  // namespace tilewright::jinja
