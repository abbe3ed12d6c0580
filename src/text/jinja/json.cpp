#include "text/jinja/json.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "support/error.h"
#include "support/json/text.h"
#include "support/strings.h"
#include "text/jinja/builtins.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"

namespace tilewright::jinja {
namespace {

// Builds values from the parser's events, since nlohmann's ordered objects take quadratic time to fill.
class ValueBuilder {
 public:
  explicit ValueBuilder(std::string_view json) : json_(json) {}

  bool null() { return add(None{}); }
  bool boolean(bool flag) { return add(flag); }
  bool number_integer(int64_t integer) { return add(integer); }
  bool number_unsigned(uint64_t integer) {
    return integer > std::numeric_limits<int64_t>::max() ? add(static_cast<double>(integer)) : number_integer(integer);
  }
  bool number_float(double real, const std::string&) { return add(real); }
  bool string(std::string& text) { return add(std::move(text)); }
  bool key(std::string& text) { return string(text); }
  bool binary(nlohmann::json::binary_t&) { return false; }

  bool start_array(size_t) {
    if (open_.size() > kMaxValueDepth) fail(ErrorKind::unsupported, "values nest past the limit of {}", kMaxValueDepth);
    open_.emplace_back();
    return true;
  }
  bool start_object(size_t size) { return start_array(size); }
  bool end_array() { return add(close()); }
  bool end_object() { return add(dict_of_alternating(close())); }
  bool parse_error(size_t, const std::string&, const std::exception& error) {
    fail(ErrorKind::invalid_input, "not valid JSON: {}", json_error_reason(error.what(), json_));
  }

  const Value& result() const { return open_.at(0).at(0); }

 private:
  bool add(Value value) {
    check_size(open_.back().size() * sizeof(Value));
    open_.back().push_back(std::move(value));
    return true;
  }
  Values close() {
    Values members = std::move(open_.back());
    open_.pop_back();
    return members;
  }

  std::string_view json_;
  std::vector<Values> open_{1};
};

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value) {
    spend(1);
    if (const auto* string = value.get<std::string>()) return write_string(*string);
    if (const auto* list = value.get<List>()) {
      return write_members("[", list->items, "]", [this](const Value& item) { write(item); });
    }
    if (const auto* dict = value.get<Dict>()) return write_dict(dict->entries);
    append(json_, scalar(value));
  }

  std::string take() { return std::move(json_); }

 private:
  static std::string scalar(const Value& value) {
    if (value.is<None>()) return "null";
    if (const auto* flag = value.get<bool>()) return *flag ? "true" : "false";
    const auto number = value.as_number();
    if (!number) fail(ErrorKind::invalid_input, "tojson cannot write {}", value.describe());
    if (std::isnan(*number)) return "NaN";
    if (std::isinf(*number)) return *number > 0 ? "Infinity" : "-Infinity";
    return value.repr();
  }

  void write_string(const std::string& string) {
    spend(1 + string.size() / 4);
    append(json_, nlohmann::json(string).dump(-1, ' ', style_.ensure_ascii));
  }

  void write_dict(Entries entries) {
    if (style_.sort_keys) std::ranges::stable_sort(entries, is_less, &Entries::value_type::first);
    write_members("{", entries, "}", [this](const auto& entry) {
      write_string(entry.first.template is<std::string>() ? entry.first.string() : scalar(entry.first));
      append(json_, style_.key_separator);
      write(entry.second);
    });
  }

  template <class Members, class WriteMember>
  void write_members(const char* open, const Members& members, const char* close, const WriteMember& write_member) {
    append(json_, open);
    ++depth_;
    for (const auto& member : members) {
      if (&member != members.data()) append(json_, style_.item_separator);
      break_line();
      write_member(member);
    }
    --depth_;
    if (!members.empty()) break_line();
    append(json_, close);
  }

  void break_line() {
    if (!style_.indent) return;
    append(json_, "\n");
    spend(depth_);
    for (int i = 0; i < depth_; ++i) append(json_, *style_.indent);
  }

  const JsonStyle& style_;
  std::string json_;
  int depth_ = 0;
};

}  // namespace

Value parse_json(std::string_view json, std::string_view what) {
  try {
    check_size(json.size());
    // The parser would take it for the end.
    if (json.find('\0') != std::string_view::npos) fail(ErrorKind::invalid_input, "not valid JSON: it has a zero byte");
    ValueBuilder builder(json);
    nlohmann::json::sax_parse(json, &builder);
    return builder.result();
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", printable(what), error.what());
  }
}

std::string to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return writer.take();
}

}  // namespace tilewright::jinja
