#include "support/json/limits.h"

#include "support/error.h"
#include "support/strings.h"

namespace tilewright {
namespace {

struct Outline {
  int64_t depth = 0;
  int64_t values = 0;
};

Outline outline_of(std::string_view json) {
  Outline outline;
  int64_t open = 0;
  bool in_string = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char c = json[at];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      at += c == '\\' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      if (++open > outline.depth) outline.depth = open;
      ++outline.values;
    } else if (c == ']' || c == '}') {
      --open;
    } else if (c == ',') {
      ++outline.values;
    }
  }
  return outline;
}

}  // namespace

void check_json_limits(std::string_view json, std::string_view source) {
  if (const size_t zero = json.find('\0'); zero != std::string_view::npos) {
    fail(ErrorKind::invalid_input, "{}: not valid JSON: byte {} is zero", source, zero);
  }
  const auto [depth, values] = outline_of(json);
  if (depth > kDeepestJson) fail(ErrorKind::invalid_input, "{}: JSON nested more than {} deep", source, kDeepestJson);
  if (values > kMaxJsonValues) {
    fail(ErrorKind::invalid_input, "{}: JSON with more than {} values", source, kMaxJsonValues);
  }
}

std::string json_error_reason(std::string_view message, std::string_view json) {
  const bool single_line = json.find('\n') == std::string_view::npos;
  message = message.substr(0, message.find("; last read"));
  for (const std::string_view prefix : {"] ", "parse error at ", single_line ? "line 1, " : ""}) {
    if (const size_t at = message.find(prefix); at != std::string_view::npos) message.remove_prefix(at + prefix.size());
  }
  return printable(message);
}

}  // namespace tilewright
