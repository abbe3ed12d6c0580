#include "text/grammar/schema.h"

#include <cmath>

#include "support/field_error.h"
#include "support/json/text.h"
#include "support/strings.h"
#include "text/grammar/automata.h"
#include "text/jinja/json.h"
#include "text/unicode.h"

namespace tilewright::grammar {
namespace {

constexpr size_t kLongestExcerpt = 80, kLongestPath = 512;

std::string cut_to(size_t bytes, std::string text) {
  if (text.size() <= bytes) return text;
  return std::string(text::up_to_invalid_utf8(std::string_view(text).substr(0, bytes))) + "...";
}

// A JSON pointer writes ~ as ~0, and / as ~1.
std::string unescaped(std::string_view step) {
  std::string key;
  for (size_t at = 0; at < step.size(); ++at) {
    const bool is_escape = step.substr(at, 2) == "~0" || step.substr(at, 2) == "~1";
    key += !is_escape ? step[at] : step[++at] == '0' ? '~' : '/';
  }
  return key;
}

}  // namespace

Schema Schema::operator[](std::string_view key) const {
  const auto* dict = value_.get<jinja::Dict>();
  const jinja::Value* member = dict != nullptr ? dict->find(key) : nullptr;
  return {member != nullptr ? *member : jinja::Value(), cut_to(kLongestPath, json_path(path_, key))};
}

std::vector<std::string> Schema::keys() const {
  if (!*this) return {};
  if (!value_.is<jinja::Dict>()) refuse("expected an object");
  std::vector<std::string> keys;
  for (const auto& entry : value_.dict().entries) keys.push_back(entry.first.string());
  return keys;
}

std::vector<Schema> Schema::items() const {
  if (!*this) return {};
  if (!value_.is<jinja::List>()) refuse("expected a list");
  std::vector<Schema> items;
  for (const jinja::Value& item : value_.get<jinja::List>()->items)
    items.emplace_back(item, json_path(path_, items.size()));
  return items;
}

const std::string& Schema::text() const {
  if (!value_.is<std::string>()) refuse("expected a string");
  return value_.string();
}

int32_t Schema::count_or(int32_t fallback) const {
  if (!*this) return fallback;
  const std::optional<double> count = value_.is<bool>() ? std::nullopt : value_.as_number();
  if (!count || *count < 0 || *count != std::floor(*count)) refuse("expected a whole number, 0 or more");
  // No answer is that long.
  return static_cast<int32_t>(std::min<double>(*count, kUnlimited));
}

std::string Schema::json() const { return jinja::to_json(value_, {.item_separator = ",", .key_separator = ":"}); }

Schema Schema::follow(const Schema& reference) const {
  const std::string& pointer = reference.text();
  if (pointer == "#") return *this;
  if (!pointer.starts_with("#/")) {
    reference.refuse("expected a place in this schema, such as #/$defs/Name", ErrorKind::unsupported);
  }
  Schema target = *this;
  for (const std::string_view step : split(std::string_view(pointer).substr(2), '/')) {
    const auto* list = target.value_.get<jinja::List>();
    const int64_t index = parse_integer(step).value_or(-1);
    const bool is_item = list != nullptr && index >= 0 && index < std::ssize(list->items);
    target = is_item ? Schema(list->items[index], json_path(target.path_, index)) : target[unescaped(step)];
    if (!target) reference.refuse("the schema has nothing there");
  }
  return target;
}

void Schema::refuse(std::string_view reason, ErrorKind kind) const {
  const std::string value = *this ? cut_to(kLongestExcerpt, json()) : "missing";
  throw FieldError(kind, path_, printable(fmt::format("{} is {}; {}", path_, value, reason)));
}

}  // namespace tilewright::grammar
