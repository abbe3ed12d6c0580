#include "text/jinja/value.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "support/strings.h"
#include "text/jinja/limits.h"
#include "text/unicode.h"

namespace tilewright::jinja {
namespace {

std::string position_key(const Value& key) {
  if (key.is<std::string>()) return "s" + key.text();
  const auto integer = key.as_integer();
  return integer ? fmt::format("i{}", *integer) : "r" + key.describe() + (key.is<Undefined>() ? "" : key.repr());
}

std::string repr_of_real(double real) {
  std::string text = fmt::format("{}", real);
  if (std::isfinite(real) && text.find_first_of(".e") == std::string::npos) text += ".0";
  return text;
}

std::string escape_in_repr(std::string_view character, char quote) {
  if (character[0] == quote || character[0] == '\\') return {'\\', character[0]};
  if (character == "\n") return "\\n";
  if (character == "\r") return "\\r";
  if (character == "\t") return "\\t";
  if (text::is_printable(character)) return std::string(character);
  const uint32_t point = text::code_point_of(character);
  if (point < 0x100) return fmt::format("\\x{:02x}", point);
  return point < 0x10000 ? fmt::format("\\u{:04x}", point) : fmt::format("\\U{:08x}", point);
}

std::string repr_of_string(const std::string& string) {
  const char quote = string.find('\'') != std::string::npos && string.find('"') == std::string::npos ? '"' : '\'';
  std::string repr(1, quote);
  for (const std::string_view character : characters_of(string)) append(repr, escape_in_repr(character, quote));
  return repr + quote;
}

std::string enclosed(std::string open, const std::vector<std::string>& parts, std::string_view close) {
  append(open, join(parts, ", "));
  return open.append(close);
}

std::string repr_of_list(const List& list) {
  std::vector<std::string> parts;
  parts.reserve(list.items.size());
  for (const Value& item : list.items) parts.push_back(item.repr());
  if (list.kind != ListKind::tuple) return enclosed("[", parts, "]");
  return enclosed("(", parts, parts.size() == 1 ? ",)" : ")");
}

std::string repr_of_dict(const Dict& dict) {
  std::vector<std::string> parts;
  parts.reserve(dict.entries.size());
  for (const auto& [key, value] : dict.entries) parts.push_back(key.repr() + ": " + value.repr());
  return enclosed("{", parts, "}");
}

[[noreturn]] void fail_type(std::string_view expected, const Value& found) {
  fail(ErrorKind::invalid_input, "expected {} but got {}", expected, found.describe());
}

}  // namespace

void check_size(size_t bytes) {
  if (bytes > kMaxBytes) fail(ErrorKind::unsupported, "a text or list is past the limit of {} MiB", kMaxBytes >> 20);
}

void append(std::string& text, std::string_view more) {
  check_size(text.size() + more.size());
  spend_on_making(more.size());
  text += more;
}

std::vector<std::string_view> characters_of(std::string_view string) {
  spend(string.size());
  return text::characters(string);
}

void Extent::add(const Value& member) {
  if (member.as_namespace() || member.is<Loop>()) {
    fail(ErrorKind::unsupported, "storing {} in a list, dict or namespace is not supported", member.describe());
  }
  spend_on_making(2 * sizeof(Value));
  Extent inner{.depth = 0};
  if (const auto* text = member.get<std::string>()) inner.bytes = text->size();
  if (const auto* list = member.get<List>()) inner = list->extent;
  if (const auto* dict = member.get<Dict>()) inner = dict->extent;
  depth = std::max(depth, inner.depth + 1);
  bytes += sizeof(Value) + inner.bytes;
  if (depth > kMaxValueDepth) fail(ErrorKind::unsupported, "values nest past the limit of {}", kMaxValueDepth);
  check_size(bytes);
}

const Value* Dict::find(const Value& key) const {
  const auto position = positions.find(position_key(key));
  return position == positions.end() ? nullptr : &entries[position->second].second;
}

Value::Value(std::string text) {
  check_size(text.size());
  spend_on_making(sizeof(Value) + text.size());
  data_ = std::make_shared<const std::string>(std::move(text));
}

Value::Value(Values items, ListKind kind) {
  Extent extent;
  for (const Value& item : items) extent.add(item);
  data_ = std::make_shared<const List>(List{std::move(items), kind, extent});
}

Value::Value(Entries entries) {
  Dict dict;
  for (auto& [key, value] : entries) {
    dict.extent.add(key);
    dict.extent.add(value);
    const auto [position, is_new] = dict.positions.try_emplace(position_key(key), dict.entries.size());
    if (is_new) dict.entries.emplace_back(std::move(key), Value());
    dict.entries[position->second].second = std::move(value);
  }
  data_ = std::make_shared<const Dict>(std::move(dict));
}

Value Value::new_namespace() {
  Value value;
  value.data_ = std::make_shared<Variables>();
  return value;
}

Variables* Value::as_namespace() const {
  const auto* variables = std::get_if<std::shared_ptr<Variables>>(&data_);
  return variables ? variables->get() : nullptr;
}

std::optional<int64_t> Value::as_integer() const {
  if (const auto* flag = get<bool>()) return *flag;
  if (const auto* integer = get<int64_t>()) return *integer;
  return std::nullopt;
}

std::optional<double> Value::as_number() const {
  if (const auto* real = get<double>()) return *real;
  return as_integer();
}

const std::string& Value::string() const {
  if (!is<std::string>()) fail_type("a string", *this);
  spend_on_reading(get<std::string>()->size());
  return *get<std::string>();
}

int64_t Value::integer() const {
  if (!as_integer()) fail_type("an integer", *this);
  return *as_integer();
}

const Dict& Value::dict() const {
  if (!is<Dict>()) fail_type("a dict", *this);
  return *get<Dict>();
}

Values Value::items() const {
  const size_t bytes = length() * sizeof(Value);
  check_size(bytes);
  spend_on_making(bytes);
  if (const auto* list = get<List>()) return list->items;
  Values items;
  if (const auto* dict = get<Dict>()) {
    for (const auto& entry : dict->entries) items.push_back(entry.first);
  } else if (const auto* string = get<std::string>()) {
    for (const std::string_view character : text::characters(*string)) items.emplace_back(character);
  }
  return items;
}

int64_t Value::length() const {
  if (const auto* list = get<List>()) return std::ssize(list->items);
  if (const auto* dict = get<Dict>()) return std::ssize(dict->entries);
  if (const auto* string = get<std::string>()) {
    spend_on_making(string->size());
    return text::count_characters(*string);
  }
  if (!is<Undefined>()) fail_type("a list, dict or string", *this);
  return 0;
}

bool Value::truth() const {
  if (const auto number = as_number()) return *number != 0;
  if (const auto* text = get<std::string>()) return !text->empty();
  if (const auto* list = get<List>()) return list->kind == ListKind::generator || !list->items.empty();
  if (const auto* dict = get<Dict>()) return !dict->entries.empty();
  return !is<Undefined>() && !is<None>();
}

std::string Value::text() const {
  if (!is<std::string>()) return is<Undefined>() ? "" : repr();
  spend_on_making(string().size());
  return string();
}

std::string Value::repr() const {
  spend(1);
  if (is<Undefined>()) return "Undefined";
  if (is<None>()) return "None";
  if (const auto* flag = get<bool>()) return *flag ? "True" : "False";
  if (const auto* integer = get<int64_t>()) return std::to_string(*integer);
  if (const auto* real = get<double>()) return repr_of_real(*real);
  if (const auto* string = get<std::string>()) return repr_of_string(*string);
  if (const auto* list = get<List>(); list && list->kind != ListKind::generator) return repr_of_list(*list);
  if (const auto* dict = get<Dict>()) return repr_of_dict(*dict);
  fail(ErrorKind::unsupported, "printing {} is not supported", describe());
}

std::string Value::describe() const {
  if (const auto* undefined = get<Undefined>()) return in_quotes(undefined->name) + " (undefined)";
  if (const auto* function = get<Function>()) return "the function " + in_quotes(function->name);
  if (const auto* list = get<List>()) return list->kind == ListKind::generator ? "a generator" : "a list";
  if (is<None>()) return "none";
  if (is<bool>()) return "a boolean";
  if (is<int64_t>()) return "an integer";
  if (is<double>()) return "a float";
  if (is<std::string>()) return "a string";
  if (is<Dict>()) return "a dict";
  return is<Loop>() ? "the loop variable" : "a namespace";
}

bool operator==(const Value& left, const Value& right) {
  spend(1);
  if (left.as_integer() && right.as_integer()) return left.as_integer() == right.as_integer();
  if (left.as_number()) return left.as_number() == right.as_number();
  if (left.data_.index() != right.data_.index()) return false;
  if (left.is<std::string>()) return left.string() == right.string();
  if (const auto* list = left.get<List>()) {
    return list->kind == right.get<List>()->kind && list->items == right.get<List>()->items;
  }
  if (const auto* dict = left.get<Dict>()) {
    return left.length() == right.length() && std::ranges::all_of(dict->entries, [&](const auto& entry) {
             const Value* other = right.dict().find(entry.first);
             return other && *other == entry.second;
           });
  }
  if (const auto* function = left.get<Function>()) return function->name == right.get<Function>()->name;
  return left.as_namespace() == right.as_namespace();
}

}  // namespace tilewright::jinja
