#include "support/json/value.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <limits>
#include <optional>
#include <set>
#include <utility>

#include "support/field_error.h"
#include "support/json/text.h"
#include "support/strings.h"

namespace tilewright {
namespace {

using Json = nlohmann::json;

std::optional<int64_t> whole_number(const Json& value) {
  constexpr double kLargestExact = 0x1p53;
  if (value.is_number_unsigned() && value.get<uint64_t>() > std::numeric_limits<int64_t>::max()) return std::nullopt;
  if (value.is_number_integer()) return value.get<int64_t>();
  if (!value.is_number_float()) return std::nullopt;
  const double real = value.get<double>();
  if (real != std::floor(real) || std::abs(real) > kLargestExact) return std::nullopt;
  return static_cast<int64_t>(real);
}

std::string describe(const Json* value) {
  if (value == nullptr) return "missing";
  if (value->is_object()) return "an object";
  if (value->is_array()) return "a list";
  return value->is_string() ? in_quotes(value->get_ref<const std::string&>()) : value->dump();
}

void merge(Json& object, const Json& overrides) {
  for (const auto& [key, value] : overrides.get_ref<const Json::object_t&>()) {
    if (value.is_object() && object[key].is_object()) {
      merge(object[key], value);
    } else {
      object[key] = value;
    }
  }
}

}  // namespace

struct JsonValue::Document {
  Document(std::string_view text, std::string name) : root(Json::parse(text)), source(std::move(name)) {}

  Json root;
  std::string source;
  std::string advice;
  JsonLines lines;
  std::shared_ptr<std::set<std::string>> read_paths;  // null unless it is tracked
};

JsonValue::JsonValue(std::shared_ptr<const Document> document, const Json* value, std::string path)
    : document_(std::move(document)),
      value_(value == nullptr || value->is_null() ? nullptr : value),
      path_(std::move(path)) {}

JsonValue JsonValue::parse(std::string_view text, const std::string& source) {
  check_json_limits(text, source);
  try {
    const auto document = std::make_shared<const Document>(text, source);
    return {document, &document->root, ""};
  } catch (const Json::exception& error) {
    fail(ErrorKind::invalid_input, "{}: not valid JSON: {}", source, json_error_reason(error.what(), text));
  }
}

JsonValue JsonValue::parse_with_lines(const std::string& text, const std::string& source) {
  JsonLines lines = find_json_lines(text, source);
  const auto document = std::make_shared<Document>(text, source);
  document->lines = std::move(lines);
  return {document, &document->root, ""};
}

JsonValue JsonValue::read(const std::filesystem::path& path) {
  JsonValue root = parse(read_json_text(path), printable(path.string()));
  if (!root.is_object()) root.refuse("expected an object");
  return root;
}

bool JsonValue::is_object() const { return *this && value_->is_object(); }
bool JsonValue::is_list() const { return *this && value_->is_array(); }
bool JsonValue::is_text() const { return *this && value_->is_string(); }
bool JsonValue::is_number() const { return *this && value_->is_number(); }

JsonValue JsonValue::with_defaults(std::string_view defaults) const {
  if (!is_object()) refuse("expected an object");
  const auto document = std::make_shared<Document>(defaults, document_->source);
  document->root.update(*value_);
  document->advice = document_->advice;
  document->read_paths = document_->read_paths;
  return {document, &document->root, path_};
}

JsonValue JsonValue::or_same(const JsonValue& other) const {
  if (*this && other && *value_ != *other.value_) refuse(fmt::format("{} disagrees with it", printable(other.path_)));
  return or_else(other);
}

JsonValue JsonValue::overridden_by(const JsonValue& overrides) const {
  if (!overrides.is_object()) overrides.refuse("expected an object");
  const auto document =
      std::make_shared<Document>(dump(), fmt::format("{} with {}", document_->source, overrides.document_->source));
  merge(document->root, *overrides.value_);
  return {document, &document->root, path_};
}

JsonValue JsonValue::tracked(std::string advice) const {
  const auto document = std::make_shared<Document>(dump(), document_->source);
  document->advice = std::move(advice);
  document->read_paths = std::make_shared<std::set<std::string>>();
  return {document, &document->root, path_};
}

void JsonValue::ignore(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) (*this)[key];
}

std::vector<UnreadKey> JsonValue::unread_keys() const {
  std::vector<UnreadKey> unread;
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    const JsonValue member(document_, &value, json_path(path_, key));
    if (!document_->read_paths->contains(member.path_)) {
      if (member) unread.push_back({{key}, member});
    } else if (member.is_object()) {
      for (UnreadKey& inner : member.unread_keys()) {
        inner.keys.insert(inner.keys.begin(), key);
        unread.push_back(std::move(inner));
      }
    }
  }
  return unread;
}

int JsonValue::line() const {
  if (!document_ || document_->lines.empty()) return 0;
  std::string path = path_;
  while (!document_->lines.contains(path)) {
    const size_t last_step = path.find_last_of(".[");
    path.resize(last_step == std::string::npos ? 0 : last_step);
  }
  return document_->lines.at(path);
}

JsonValue JsonValue::operator[](std::string_view key) const {
  const Json* member = nullptr;
  if (*this) {
    if (!is_object()) refuse("expected an object");
    if (const auto found = value_->find(std::string(key)); found != value_->end()) member = &*found;
  }
  if (member != nullptr && document_->read_paths) document_->read_paths->insert(json_path(path_, key));
  return {document_, member, json_path(path_, key)};
}

JsonValue JsonValue::at_pointer(const std::string& pointer) const {
  try {
    return *this ? JsonValue(document_, &value_->at(Json::json_pointer(pointer)), json_path(path_, pointer))
                 : JsonValue();
  } catch (const Json::exception&) {
    return {};
  }
}

std::vector<std::string> JsonValue::keys() const {
  if (!is_object()) refuse("expected an object");
  std::vector<std::string> keys;
  for (auto member = value_->begin(); member != value_->end(); ++member) keys.push_back(member.key());
  return keys;
}

size_t JsonValue::size() const {
  if (!is_list()) refuse("expected a list");
  return value_->size();
}

JsonValue JsonValue::item(size_t index) const {
  return {document_, index < size() ? &(*value_)[index] : nullptr, json_path(path_, index)};
}

std::vector<JsonValue> JsonValue::items() const {
  std::vector<JsonValue> items(*this ? size() : 0);
  for (size_t i = 0; i < items.size(); ++i) items[i] = item(i);
  return items;
}

int64_t JsonValue::integer(int64_t min, int64_t max) const {
  const auto whole = *this ? whole_number(*value_) : std::nullopt;
  if (!whole || *whole < min || *whole > max) refuse(fmt::format("expected an integer from {} to {}", min, max));
  return *whole;
}

double JsonValue::number() const {
  if (!is_number()) refuse("expected a number");
  return value_->get<double>();
}

double JsonValue::positive() const {
  if (number() <= 0) refuse("expected a number above 0");
  return number();
}

std::string JsonValue::text() const {
  if (!is_text()) refuse("expected a string");
  return value_->get<std::string>();
}

bool JsonValue::flag_or(bool fallback) const {
  if (!*this) return fallback;
  if (!value_->is_boolean()) refuse("expected true or false");
  return value_->get<bool>();
}

std::string JsonValue::dump() const { return *this ? value_->dump() : "null"; }

void JsonValue::refuse(std::string_view reason, ErrorKind kind) const {
  throw FieldError(
      kind, path_,
      fmt::format("{}{}: {} is {}; {}{}", document_ ? document_->source : "",
                  line() == 0 ? "" : fmt::format(", line {}", line()), path_.empty() ? "the JSON" : printable(path_),
                  describe(value_), reason, document_ ? document_->advice : ""));
}

}  // namespace tilewright
