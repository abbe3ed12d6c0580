#pragma once

#include <concepts>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/device_info.h"
#include "core/strings.h"

namespace tilewright::cli {

// Results go to standard output at once, so that a run which is cut short keeps them. Throws `io` if that fails.
void print_text(std::string_view text);
void print_line(std::string_view line);
// Progress and remarks go to standard error, a line at a time.
void print_note(std::string_view line);

// A JSON object, with its fields in the order given. NaN, infinities and empty optionals become null.
class JsonObject {
 public:
  template <class Value>
  JsonObject& add(std::string_view name, const Value& value) {
    fields_.push_back(spell(name) + ":" + spell(value));
    return *this;
  }

  std::string text() const { return "{" + join(fields_, ",") + "}"; }
  void print() const { print_line(text()); }

 private:
  // Bytes that are not UTF-8 become U+FFFD.
  static std::string spell(std::string_view value);
  static std::string spell(double value);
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
    std::vector<std::string> items;
    items.reserve(values.size());
    for (const Value& value : values) items.push_back(spell(value));
    return "[" + join(items, ",") + "]";
  }

  std::vector<std::string> fields_;
};

// Aligned columns, under their titles if they have any. Control characters in cells are escaped.
class Table {
 public:
  enum class Align { left, right };

  struct Column {
    std::string title;
    size_t width = 0;  // at least; it keeps rows in line when they are printed one by one
    Align align = Align::left;
  };

  explicit Table(std::vector<Column> columns);

  void add(std::vector<std::string> cells);
  // Prints the rows that were added since the last call.
  void print();

 private:
  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
  bool titles_pending_ = false;
};

// Its name, label and key.
std::string describe_device(const DeviceInfo& device);
// Like "12.3 us" or "4.56 ms".
std::string format_time(double microseconds);

}  // namespace tilewright::cli
