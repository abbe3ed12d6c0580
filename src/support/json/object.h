#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace tilewright {

// Writes a JSON object, with its fields in the order given. NaN, infinities and empty optionals become null, and
// vectors and tuples become lists. nlohmann/json formats the strings and numbers. Its tree is not used: that takes many
// times the text's memory, which the server's answer budget counts, and its header is slow to compile.
class JsonObject {
 public:
  template <class Value>
  JsonObject& add(std::string_view name, const Value& value) {
    if (!fields_.empty()) fields_ += ',';
    fields_.append(spell(name)).append(":").append(spell(value));
    return *this;
  }

  std::string text() const { return "{" + fields_ + "}"; }

  // Bytes that are not UTF-8 become U+FFFD.
  static std::string spell(std::string_view value);
  static std::string spell(double value);
  static std::string spell(std::nullopt_t /*none*/) { return "null"; }
  static std::string spell(std::same_as<bool> auto value) { return value ? "true" : "false"; }
  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  static std::string spell(Integer value) {
    return std::to_string(value);
  }
  static std::string spell(const JsonObject& value) { return value.text(); }
  template <class Value>
  static std::string spell(const std::optional<Value>& value) {
    return value ? spell(*value) : "null";
  }
  template <class Value>
  static std::string spell(const std::vector<Value>& values) {
    std::string items;
    for (const Value& value : values) add_item(items, spell(value));
    return "[" + items + "]";
  }
  template <class... Values>
  static std::string spell(const std::tuple<Values...>& values) {
    std::string items;
    std::apply([&](const Values&... value) { (add_item(items, spell(value)), ...); }, values);
    return "[" + items + "]";
  }

 private:
  static void add_item(std::string& items, const std::string& item) {
    items.append(items.empty() ? "" : ",").append(item);
  }

  std::string fields_;
};

}  // namespace tilewright
