#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "support/error.h"
#include "support/strings.h"
#include "text/jinja/builtins.h"
#include "text/jinja/json.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"
#include "text/unicode.h"

namespace tilewright::jinja {
namespace {

Value string_method(std::string_view name, const Value& input, Arguments arguments = {}) {
  arguments.callee = name;
  return call_method(input.text(), arguments);
}

Value same_named_method(const Value& input, const Arguments& arguments) {
  return string_method(arguments.callee, input, arguments);
}

// Unlike the method, the filter starts a word only after a space, a hyphen or an opening bracket.
Value title(const Value& input, const Arguments&) {
  const std::string string = input.text();
  std::string result;
  bool starts_word = true;
  for (const std::string_view character : characters_of(string)) {
    result += starts_word ? text::upper_case(character) : text::lower_case(character);
    starts_word = is_space(character) || character.find_first_of("-({[<") == 0;
  }
  return result;
}

// A number of spaces, or the text itself.
std::string indentation(const Value& width) {
  return (width.is<std::string>() ? width : apply_binary("*", " ", width)).string();
}

Value indent(const Value& input, const Arguments& arguments) {
  const Values given = arguments.match({"width", "first", "blank"});
  const std::string margin = is_given(given[0]) ? indentation(given[0]) : "    ";
  const Values lines = string_method("splitlines", input.string() + "\n").items();
  std::string result;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) append(result, "\n");
    if (i == 0 ? given[1].truth() : lines[i].truth() || given[2].truth()) append(result, margin);
    append(result, lines[i].string());
  }
  return result;
}

Value tojson(const Value& input, const Arguments& arguments) {
  const Values given = arguments.match({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ensure_ascii = given[0].truth(), .sort_keys = given[3].truth()};
  if (is_given(given[1])) {
    style.indent = indentation(given[1]);
    style.item_separator.pop_back();  // no space at the end of a line
  }
  if (is_given(given[2])) {
    style.item_separator = get_item(given[2], int64_t{0}).string();
    style.key_separator = get_item(given[2], int64_t{1}).string();
  }
  return to_json(input, style);
}

// transformers lacks it, but the templates that people use for DeepSeek V3.2, which comes with none, need it.
Value from_json(const Value& input, const Arguments& arguments) {
  arguments.match({});
  return parse_json(input.string(), "from_json's input");
}

Value with_default(const Value& input, const Arguments& arguments) {
  const Values given = arguments.match({"default_value", "boolean"});
  if (given[1].truth() ? input.truth() : !input.is<Undefined>()) return input;
  return arguments.gives(0, "default_value") ? given[0] : "";
}

std::optional<double> number_in(const Value& input) {
  if (input.is<Undefined>()) fail(ErrorKind::invalid_input, "expected a number but got {}", input.describe());
  return input.is<std::string>() ? parse_real(trim(input.text())) : input.as_number();
}

Value to_integer(const Value& input, const Arguments& arguments) {
  const Value otherwise = arguments.match({"default"})[0];
  const auto exact = input.is<std::string>() ? parse_integer(trim(input.text())) : input.as_integer();
  if (exact) return *exact;
  const auto real = number_in(input);
  if (real && std::abs(*real) < 0x1p63) return static_cast<int64_t>(*real);
  return otherwise.is<Undefined>() ? int64_t{0} : otherwise;
}

Value to_real(const Value& input, const Arguments& arguments) {
  const Value otherwise = arguments.match({"default"})[0];
  if (const auto real = number_in(input)) return *real;
  return otherwise.is<Undefined>() ? 0.0 : otherwise;
}

// Follows a path such as "function.name" or "0".
Value follow(Value item, const Value& path) {
  if (!path.is<std::string>()) return is_given(path) ? get_item(item, path) : item;
  spend(path.string().size());
  for (const std::string_view step : split(path.string(), '.')) {
    const auto index = parse_integer(step);
    item = get_item(item, index ? Value(*index) : Value(step));
  }
  return item;
}

// The arguments after the one at `position`, which names their callee.
Arguments passed_on(const Arguments& arguments, size_t position) {
  spend(2 * arguments.size());
  return {arguments.positional[position].string(),
          Values(arguments.positional.begin() + position + 1, arguments.positional.end()), arguments.named};
}

// select, reject, selectattr and rejectattr.
Value select_or_reject(const Value& input, const Arguments& arguments) {
  const size_t test_position = arguments.callee.ends_with("attr") ? 1 : 0;
  if (arguments.positional.size() < test_position)
    fail(ErrorKind::invalid_input, "{} needs an attribute", arguments.callee);
  const auto passes = [&](const Value& item) {
    const Value subject = test_position == 1 ? follow(item, arguments.positional[0]) : item;
    if (arguments.positional.size() == test_position) return subject.truth();
    const Arguments rest = passed_on(arguments, test_position);
    const Test test = find_test(rest.callee);
    if (!test) fail(ErrorKind::unsupported, "the test {} is not supported", in_quotes(rest.callee));
    return test(subject, rest);
  };
  Values items = input.truth() ? input.items() : Values();
  std::erase_if(items, [&](const Value& item) { return passes(item) != arguments.callee.starts_with("select"); });
  return {std::move(items), ListKind::generator};
}

Value map_item(const Value& item, const Arguments& arguments) {
  if (arguments.positional.empty()) {
    const Values given = arguments.match({"attribute", "default"});
    const Value found = follow(item, given[0]);
    return found.is<Undefined>() && is_given(given[1]) ? given[1] : found;
  }
  const Arguments rest = passed_on(arguments, 0);
  const Filter filter = find_filter(rest.callee);
  if (!filter) fail(ErrorKind::unsupported, "the filter {} is not supported", in_quotes(rest.callee));
  return filter(item, rest);
}

Value map(const Value& input, const Arguments& arguments) {
  Values items = input.truth() ? input.items() : Values();
  Extent extent;  // checked as it grows, since each item may become far larger
  for (Value& item : items) extent.add(item = map_item(item, arguments));
  return {std::move(items), ListKind::generator};
}

Value join_items(const Value& input, const Arguments& arguments) {
  const Values given = arguments.match({"d", "attribute"});
  Values items = input.items();
  for (Value& item : items) item = follow(item, given[1]).text();
  return string_method("join", given[0], {.positional = {Value(std::move(items))}});
}

// What sort, unique, min and max compare.
struct SortKey {
  Value operator()(const Value& item) const {
    const Value key = follow(item, attribute);
    return key.is<std::string>() && !case_sensitive.truth() ? string_method("lower", key) : key;
  }

  Value case_sensitive;
  Value attribute;
};

Value sorted(Values items, const SortKey& key, const Value& reverse) {
  const auto comes_first = [&](const Value& a, const Value& b) {
    return reverse.truth() ? is_less(b, a) : is_less(a, b);
  };
  std::ranges::stable_sort(items, comes_first, key);
  return items;
}

Value sort(const Value& input, const Arguments& arguments) {
  const Values given = arguments.match({"reverse", "case_sensitive", "attribute"});
  return sorted(input.items(), {given[1], given[2]}, given[0]);
}

Value dictsort(const Value& input, const Arguments& arguments) {
  const Values given = arguments.match({"case_sensitive", "by", "reverse"});
  return sorted(pairs_of(input.dict()), {given[0], int64_t{given[1] == "value" ? 1 : 0}}, given[2]);
}

Value unique(const Value& input, const Arguments& arguments) {
  const Values given = arguments.match({"case_sensitive", "attribute"});
  const SortKey key{given[0], given[1]};
  std::unordered_set<std::string> seen;
  Values items;
  for (const Value& item : input.items()) {
    if (seen.insert(key(item).repr()).second) items.push_back(item);
  }
  return {std::move(items), ListKind::generator};
}

Value min_or_max(const Value& input, const Arguments& arguments) {
  const Values given = arguments.match({"case_sensitive", "attribute"});
  return get_item(sorted(input.items(), {given[0], given[1]}, arguments.callee == "max"), int64_t{0});
}

Value sum(const Value& input, const Arguments& arguments) {
  const Value attribute = arguments.match({"attribute"})[0];
  Value total = int64_t{0};
  for (const Value& item : input.items()) total = apply_binary("+", total, follow(item, attribute));
  return total;
}

Value reverse(const Value& input, const Arguments&) {
  const Value items = input.is<std::string>() ? input : Value(input.items(), ListKind::generator);
  return get_slice(items, None{}, None{}, int64_t{-1});
}

Value first_or_last(const Value& input, const Arguments& arguments) {
  const bool indexable = input.is<List>() || input.is<std::string>();
  return get_item(indexable ? input : Value(input.items()), int64_t{arguments.callee == "first" ? 0 : -1});
}

Value items(const Value& input, const Arguments&) {
  return {input.is<Undefined>() ? Values() : pairs_of(input.dict()), ListKind::generator};
}

}  // namespace

Filter find_filter(std::string_view name) {
  using In = const Value&;
  using With = const Arguments&;
  if (name == "count") name = "length";
  if (name == "d") name = "default";
  static const std::map<std::string_view, Filter> filters = {
      {"upper", same_named_method},
      {"lower", same_named_method},
      {"capitalize", same_named_method},
      {"replace", same_named_method},
      {"title", title},
      {"indent", indent},
      {"tojson", tojson},
      {"from_json", from_json},
      {"default", with_default},
      {"int", to_integer},
      {"float", to_real},
      {"select", select_or_reject},
      {"reject", select_or_reject},
      {"selectattr", select_or_reject},
      {"rejectattr", select_or_reject},
      {"map", map},
      {"join", join_items},
      {"sort", sort},
      {"dictsort", dictsort},
      {"unique", unique},
      {"min", min_or_max},
      {"max", min_or_max},
      {"sum", sum},
      {"reverse", reverse},
      {"first", first_or_last},
      {"last", first_or_last},
      {"items", items},
      {"trim", [](In input, With arguments) { return string_method("strip", input, arguments); }},
      {"string", [](In input, With) { return Value(input.text()); }},
      {"safe", [](In input, With) { return Value(input.text()); }},
      {"length", [](In input, With) { return Value(input.length()); }},
      {"list", [](In input, With) { return Value(input.items()); }},
      {"abs", [](In input, With) { return apply_unary(is_less(input, int64_t{0}) ? "-" : "+", input); }},
  };
  const auto found = filters.find(name);
  return found == filters.end() ? nullptr : found->second;
}

}  // namespace tilewright::jinja
