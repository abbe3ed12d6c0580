#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.h"
#include "text/jinja/value.h"

namespace tilewright::grammar {

// A JSON Schema, or a part of one, that knows where it is in its request. Keys keep their order, which is the order in
// which a model writes properties.
class Schema {
 public:
  Schema(jinja::Value value, std::string path) : value_(std::move(value)), path_(std::move(path)) {}

  const jinja::Value& value() const { return value_; }
  const std::string& path() const { return path_; }
  // A null is present.
  explicit operator bool() const { return !value_.is<jinja::Undefined>(); }

  // Absent if this is no object, or lacks the key.
  Schema operator[](std::string_view key) const;
  // These refuse a value of another type. The first two give none for an absent one.
  std::vector<std::string> keys() const;
  std::vector<Schema> items() const;
  const std::string& text() const;
  int32_t count_or(int32_t fallback) const;
  // Compact.
  std::string json() const;

  // What a `$ref` in this schema points to.
  Schema follow(const Schema& reference) const;

  // Throws a FieldError, "<path> is <value>; <reason>".
  [[noreturn]] void refuse(std::string_view reason, ErrorKind kind = ErrorKind::invalid_input) const;

 private:
  jinja::Value value_;
  std::string path_;
};

}  // namespace tilewright::grammar
