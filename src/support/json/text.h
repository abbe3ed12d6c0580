#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <unordered_map>

namespace tilewright {

using Json = nlohmann::ordered_json;

// A JSON file that people edit, with the line of each value. Every refusal is an `invalid_input` error like
// "NAME, line 3: cause".
class JsonText {
 public:
  // Beyond bad syntax, refuses a key that is given twice, and nesting so deep that copying it would overflow the stack.
  JsonText(const std::string& text, std::string name);
  JsonText(const JsonText&) = delete;
  JsonText& operator=(const JsonText&) = delete;

  const Json& root() const { return root_; }

  // These take a part of root(), and not a copy of one.
  int line_of(const Json& value) const { return lines_.at(&value); }
  [[noreturn]] void reject(const Json& value, std::string_view cause) const;
  [[noreturn]] void reject_value(std::string_view name, const Json& value, std::string_view expected) const;

 private:
  std::string name_;
  Json root_;
  std::unordered_map<const Json*, int> lines_;
};

// On one line. Bytes that are not UTF-8 become U+FFFD.
std::string spell(const Json& value);

}  // namespace tilewright
