#include "engine/json_value.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "core/files.h"
#include "core/json_limits.h"
#include "core/strings.h"
#include "engine/field_error.h"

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

// Each item of a list holds a copy of its path.
std::string shortened(std::string_view key) {
  constexpr size_t kLongestInFull = 200;
  return key.size() <= kLongestInFull ? std::string(key) : in_quotes(key);
}

std::string describe(const Json* value) {
  if (value == nullptr) return "missing";
  if (value->is_object()) return "an object";
  if (value->is_array()) return "a list";
  return value->is_string() ? in_quotes(value->get_ref<const std::string&>()) : value->dump();
}

}  // namespace

struct JsonValue::Document {
  Document(std::string_view text, std::string name) : root(Json::parse(text)), source(std::move(name)) {}

  Json root;
  std::string source;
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

JsonValue JsonValue::read(const std::filesystem::path& path) {
  JsonValue root = parse(read_text_file(path, kLargestJsonFile), printable(path.string()));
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
  return {document, &document->root, path_};
}

JsonValue JsonValue::operator[](std::string_view key) const {
  const Json* member = nullptr;
  if (*this) {
    if (!is_object()) refuse("expected an object");
    if (const auto found = value_->find(std::string(key)); found != value_->end()) member = &*found;
  }
  return {document_, member, fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", shortened(key))};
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
  return {document_, index < size() ? &(*value_)[index] : nullptr, fmt::format("{}[{}]", path_, index)};
}

std::vector<JsonValue> JsonValue::items() const {
  std::vector<JsonValue> items(*this ? size() : 0);
  for (size_t i = 0; i < items.size(); ++i) items[i] = item(i);
  return items;
}

int64_t JsonValue::integer(int64_t least, int64_t most) const {
  const auto whole = *this ? whole_number(*value_) : std::nullopt;
  if (!whole || *whole < least || *whole > most) refuse(fmt::format("expected an integer from {} to {}", least, most));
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
  throw FieldError(kind, path_,
                   fmt::format("{}: {} is {}; {}", document_ ? document_->source : "",
                               path_.empty() ? "the JSON" : printable(path_), describe(value_), reason));
}

}  // namespace tilewright
