#include "text/literal_reader.h"

#include <algorithm>
#include <cctype>

#include "support/json/object.h"

namespace tilewright::text {
namespace {

constexpr int kMaxDepth = 32;
constexpr std::string_view kGemmaQuote = "<|\"|>";

bool is_in_word(unsigned char c) {
  return std::isalnum(c) != 0 || std::string_view("_.-+$").find(c) != std::string_view::npos;
}

}  // namespace

void LiteralReader::skip_whitespace() {
  rest_.remove_prefix(std::min(rest_.find_first_not_of(kWhitespace), rest_.size()));
}

bool LiteralReader::take(std::string_view marker) {
  LiteralReader ahead = *this;
  if (!marker.empty()) ahead.skip_whitespace();
  for (const char wanted : marker) {
    if (wanted == ' ') {
      ahead.skip_whitespace();
      continue;
    }
    if (ahead.rest_.empty()) throw Mismatch{true};
    if (ahead.rest_.front() != wanted) return false;
    ahead.rest_.remove_prefix(1);
  }
  *this = ahead;
  return true;
}

void LiteralReader::expect(std::string_view marker) {
  if (!take(marker)) throw Mismatch{false};
}

std::string_view LiteralReader::until(std::string_view marker, size_t max_bytes) {
  const size_t reach = max_bytes == std::string_view::npos ? max_bytes : max_bytes + marker.size();
  const size_t at = rest_.substr(0, reach).find(marker);
  if (at == std::string_view::npos) throw Mismatch{rest_.size() < reach};
  const std::string_view before = rest_.substr(0, at);
  rest_.remove_prefix(at + marker.size());
  return before;
}

std::string_view LiteralReader::word() {
  skip_whitespace();
  const size_t length = std::ranges::find_if_not(rest_, is_in_word) - rest_.begin();
  if (length == 0 || length == rest_.size()) throw Mismatch{length == rest_.size()};
  const std::string_view found = rest_.substr(0, length);
  rest_.remove_prefix(length);
  return found;
}

// JSON's escapes stay as they are, for its parser to check.
std::string LiteralReader::quoted(char quote) {
  std::string json = "\"";
  for (size_t i = 0; i < rest_.size(); ++i) {
    const char c = rest_[i];
    if (c == quote) {
      rest_.remove_prefix(i + 1);
      return json + '"';
    }
    if (c == '\\' && i + 1 < rest_.size()) {
      json += rest_[++i] == '\'' ? rest_.substr(i, 1) : rest_.substr(i - 1, 2);
    } else if (c == '"' || static_cast<unsigned char>(c) < ' ') {
      const std::string escaped = JsonObject::spell(rest_.substr(i, 1));
      json.append(escaped, 1, escaped.size() - 2);
    } else {
      json += c;
    }
  }
  throw Mismatch{true};
}

bool LiteralReader::take_string(std::string& json) {
  if (take("\"")) {
    json = quoted('"');
  } else if (take("'")) {
    json = quoted('\'');
  } else if (take(kGemmaQuote)) {
    json = JsonObject::spell(until(kGemmaQuote));
  } else {
    return false;
  }
  return true;
}

std::string LiteralReader::literal(int depth) {
  if (depth > kMaxDepth) throw Mismatch{false};
  std::string json;
  if (take_string(json)) return json;
  if (take("{")) return spell(members(":", "}", depth + 1));
  if (take("[")) {
    while (!take("]")) {
      if (!json.empty()) expect(",");
      json.append(json.empty() ? "" : ", ").append(literal(depth + 1));
    }
    return "[" + json + "]";
  }
  const std::string_view plain = word();
  return std::string(plain == "None" ? "null" : plain == "True" ? "true" : plain == "False" ? "false" : plain);
}

LiteralReader::Members LiteralReader::members(std::string_view sign, std::string_view close, int depth) {
  Members all;
  while (!take(close)) {
    if (!all.empty()) expect(",");
    std::string key;
    if (!take_string(key)) key = JsonObject::spell(word());
    expect(sign);
    all.emplace_back(std::move(key), literal(depth));
  }
  return all;
}

std::string LiteralReader::spell(const Members& members) {
  std::string json;
  for (const auto& [key, value] : members) json.append(json.empty() ? "" : ", ").append(key).append(": ").append(value);
  return "{" + json + "}";
}

}  // namespace tilewright::text
