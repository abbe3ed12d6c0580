#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.h"

namespace tilewright {

struct UnreadKey;

// A value in a JSON document that knows where it came from, so that every error names the file and the key:
//
//   config.json: rope_scaling.factor is "8"; expected a number
//
// A missing key and a null are both absent.
class JsonValue {
 public:
  // Absent.
  JsonValue() = default;

  // Within the limits of support/json/text.h. `source` begins each error.
  static JsonValue parse(std::string_view text, const std::string& source);
  // For a file that people edit. Errors give the line too, and a key that is given twice is refused.
  static JsonValue parse_with_lines(const std::string& text, const std::string& source);
  // A file that holds an object. Python's Infinity and NaN are read as strings.
  static JsonValue read(const std::filesystem::path& path);

  explicit operator bool() const { return value_ != nullptr; }
  bool is_object() const;
  bool is_list() const;
  bool is_text() const;
  bool is_number() const;

  // Like "rope_scaling.factor"; empty for the whole document.
  const std::string& path() const { return path_; }
  // After parse_with_lines, and otherwise 0. A missing key has the line of its object.
  int line() const;

  // Every key of an absent value is absent.
  JsonValue operator[](std::string_view key) const;
  // By a JSON Pointer from here. Absent if that is malformed, or leads nowhere.
  JsonValue at_pointer(const std::string& pointer) const;
  // For a key with two spellings.
  JsonValue or_else(const JsonValue& other) const { return *this || !other ? *this : other; }
  // As that, but refuses two values that differ.
  JsonValue or_same(const JsonValue& other) const;
  // This object, with the members of `defaults` (JSON text) whose keys it lacks. A null stays, and so means "none".
  JsonValue with_defaults(std::string_view defaults) const;
  // This object, with the members of `overrides` in place of its own. Where both hold an object, those are merged too.
  JsonValue overridden_by(const JsonValue& overrides) const;
  std::vector<std::string> keys() const;
  // Of a list.
  size_t size() const;
  JsonValue item(size_t index) const;
  // None if the value is absent.
  std::vector<JsonValue> items() const;

  // These throw `invalid_input` if the value is absent or of another kind.
  int64_t integer(int64_t min, int64_t max) const;
  double number() const;
  double positive() const;
  std::string text() const;

  int64_t integer_or(int64_t fallback, int64_t min, int64_t max) const { return *this ? integer(min, max) : fallback; }
  double number_or(double fallback) const { return *this ? number() : fallback; }
  double positive_or(double fallback) const { return *this ? positive() : fallback; }
  std::string text_or(const std::string& fallback) const { return *this ? text() : fallback; }
  bool flag_or(bool fallback) const;

  // A copy of this object that records which keys are asked for, at any depth and through with_defaults. It is for one
  // thread. `advice` ends each of its errors.
  JsonValue tracked(std::string advice) const;
  // Counts these keys as asked for: where they aren't read, they change nothing.
  void ignore(std::initializer_list<std::string_view> keys) const;
  // Of a tracked object, and of the objects in it that were asked for. Nulls are left out.
  std::vector<UnreadKey> unread_keys() const;

  // As compact JSON, with each object's keys in order.
  std::string dump() const;

  // Throws a FieldError, "<source>: <key> is <value>; <reason>".
  [[noreturn]] void refuse(std::string_view reason, ErrorKind kind = ErrorKind::invalid_input) const;

 private:
  struct Document;

  JsonValue(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string path);

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_ = nullptr;
  std::string path_;
};

struct UnreadKey {
  std::vector<std::string> keys;  // from the outermost in
  JsonValue value;
};

}  // namespace tilewright
