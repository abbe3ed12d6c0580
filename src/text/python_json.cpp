#include "text/python_json.h"

namespace tilewright::text {
namespace {

std::string_view leading_non_finite(std::string_view json) {
  for (const std::string_view word : {"Infinity", "-Infinity", "NaN"}) {
    if (json.starts_with(word)) return word;
  }
  return {};
}

}  // namespace

std::string quote_non_finite(std::string_view json) {
  std::string quoted;
  size_t copied = 0;
  bool in_string = false;
  for (size_t at = 0; at < json.size(); ++at) {
    if (json[at] == '"') {
      in_string = !in_string;
    } else if (in_string) {
      at += json[at] == '\\' ? 1 : 0;
    } else if (const std::string_view word = leading_non_finite(json.substr(at)); !word.empty()) {
      quoted.append(json.substr(copied, at - copied)).append("\"").append(word).append("\"");
      copied = at + word.size();
      at = copied - 1;
    }
  }
  return quoted.append(json.substr(copied));
}

}  // namespace tilewright::text
