#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright {

std::string_view trim(std::string_view text);
std::string to_lower(std::string_view text);
// Keeps empty parts, so "a,,b" has three.
std::vector<std::string_view> split(std::string_view text, char separator);
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_real(std::string_view text);
// Users' text for a message: control characters are escaped, so that it cannot forge a log line or drive a terminal.
std::string printable(std::string_view text);
// As `printable`, between quotes and cut short if it is very long.
std::string in_quotes(std::string_view text);
// 128 bits of xxHash, as 32 hexadecimal digits.
std::string hash_text(std::string_view text);

template <class Strings>
std::string join(const Strings& parts, std::string_view separator) {
  std::string text;
  bool first = true;
  for (const auto& part : parts) {
    if (!first) text += separator;
    text += part;
    first = false;
  }
  return text;
}

}  // namespace tilewright
