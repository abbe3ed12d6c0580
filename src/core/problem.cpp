#include "core/problem.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "support/strings.h"

namespace tilewright {
namespace {

// Room for two lists of kLongestList entries.
constexpr size_t kLongestLine = size_t{16} << 20;

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::invalid_input, format, std::forward<Args>(args)...);
}

template <class Number>
Number within_range(const KeySpec& key, Number value) {
  if (value < static_cast<Number>(key.min)) reject("{} is {}; the minimum is {}", key.name, value, key.min);
  if (value > static_cast<Number>(key.max)) reject("{} is {}; the limit is {}", key.name, value, key.max);
  return value;
}

Problem::List parse_list(const KeySpec& key, std::string_view text) {
  Problem::List list;
  for (const std::string_view item : split(text, '/')) {
    const auto factors = split(item, 'x');
    const auto repeats = factors.size() == 1 ? 1 : parse_integer(trim(factors.front()));
    const auto value = parse_integer(trim(factors.back()));
    if (factors.size() > 2 || !repeats || !value || *repeats < 1) {
      reject("{} is {}; expected a list like 6/1/104 or 4x1000", key.name, in_quotes(text));
    }
    if (*repeats > kLongestList - std::ssize(list)) reject("{} has more than {} entries", key.name, kLongestList);
    list.insert(list.end(), *repeats, within_range(key, *value));
  }
  return list;
}

void check_choice(const KeySpec& key, std::string_view text) {
  if (!key.choices.empty() && std::ranges::find(key.choices, text) == key.choices.end()) {
    reject("{} is {}; expected one of {}", key.name, in_quotes(text), join(key.choices, ", "));
  }
}

Problem::Value parse_value(const KeySpec& key, std::string_view text) {
  check_choice(key, text);
  switch (key.kind) {
    case KeyKind::integer:
      if (const auto value = parse_integer(text)) return within_range(key, *value);
      reject("{} is {}; expected a whole number from {} to {}", key.name, in_quotes(text), key.min, key.max);
    case KeyKind::real:
      if (const auto value = parse_real(text)) return within_range(key, *value);
      reject("{} is {}; expected a number", key.name, in_quotes(text));
    case KeyKind::list: return parse_list(key, text);
    case KeyKind::word: break;
  }
  return std::string(text);
}

std::string spell(int64_t value) { return std::to_string(value); }
std::string spell(double value) { return fmt::format("{}", value); }
std::string spell(const std::string& value) { return value; }

std::string spell(const Problem::List& list) {
  constexpr int kShortestRun = 3;
  std::vector<std::string> items;
  for (auto run = list.begin(); run != list.end();) {
    const auto length = std::find_if(run, list.end(), [&](int64_t value) { return value != *run; }) - run;
    items.push_back(length >= kShortestRun ? fmt::format("{}x{}", length, *run) : spell(*run));
    run += length >= kShortestRun ? length : 1;
  }
  return join(items, "/");
}

std::string spell(const Problem::Value& value) {
  return std::visit([](const auto& held) { return spell(held); }, value);
}

Problem::Value checked_value(const KeySpec& key, const Problem::Value& value) {
  if (value.index() != static_cast<size_t>(key.kind))
    fail(ErrorKind::internal, "{} takes another kind of value", key.name);
  if (!key.choices.empty()) check_choice(key, spell(value));
  if (const auto* number = std::get_if<int64_t>(&value)) within_range(key, *number);
  if (const auto* number = std::get_if<double>(&value)) within_range(key, *number);
  if (const auto* list = std::get_if<Problem::List>(&value)) {
    if (list->empty() || std::ssize(*list) > kLongestList)
      reject("{} has {} entries; expected 1 to {}", key.name, list->size(), kLongestList);
    for (const int64_t entry : *list) within_range(key, entry);
  }
  return value;
}

using Given = std::vector<std::optional<Problem::Value>>;

// The index of a key that has no value yet.
size_t new_key(const ProblemSchema& schema, const Given& given, std::string_view name) {
  const size_t index = std::ranges::find(schema.keys, name, &KeySpec::name) - schema.keys.begin();
  if (index == schema.keys.size()) {
    std::vector<std::string_view> names(schema.keys.size());
    std::ranges::transform(schema.keys, names.begin(), &KeySpec::name);
    reject("unknown key {}; the keys are {}", in_quotes(name), join(names, ", "));
  }
  if (given[index]) reject("{} is given twice", name);
  return index;
}

Given parse_settings(const ProblemSchema& schema, std::string_view settings) {
  Given given(schema.keys.size());
  for (const std::string_view setting : split(settings, ',')) {
    if (trim(setting).empty()) continue;
    const size_t equals = setting.find('=');
    if (equals == std::string_view::npos) {
      reject("expected key=value but found {} (lists use '/', as in 6/1/104)", in_quotes(trim(setting)));
    }
    const size_t index = new_key(schema, given, trim(setting.substr(0, equals)));
    given[index] = parse_value(schema.keys[index], trim(setting.substr(equals + 1)));
  }
  return given;
}

}  // namespace

KeySpec size_key(std::string_view name, int64_t min, std::string_view fallback, int64_t max) {
  return {.name = name, .fallback = fallback, .min = min, .max = max};
}

KeySpec flag_key(std::string_view name, std::string_view fallback) {
  return {.name = name, .fallback = fallback, .choices = {"0", "1"}};
}

KeySpec list_key(std::string_view name) { return {.name = name, .kind = KeyKind::list}; }

KeySpec word_key(std::string_view name, std::string_view fallback, std::vector<std::string_view> choices) {
  return {.name = name, .kind = KeyKind::word, .fallback = fallback, .choices = std::move(choices)};
}

std::string op_name_of(std::string_view line) { return to_lower(trim(line.substr(0, line.find(':')))); }

Problem Problem::parse(const ProblemSchema& schema, std::string_view line) {
  if (line.size() > kLongestLine) {
    reject("the problem line {} is longer than the limit of {} MiB", in_quotes(line), kLongestLine >> 20);
  }
  try {
    const size_t colon = line.find(':');
    return {schema, parse_settings(schema, colon == std::string_view::npos ? "" : to_lower(line.substr(colon + 1)))};
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}\n  problem: {}", schema.op, error.what(), printable(trim(line)));
  }
}

Problem Problem::make(const ProblemSchema& schema, const Settings& settings) {
  try {
    Given given(schema.keys.size());
    for (const Setting& setting : settings) {
      const size_t index = new_key(schema, given, setting.key);
      given[index] = checked_value(schema.keys[index], setting.value);
    }
    return {schema, std::move(given)};
  } catch (const Error& error) {
    std::vector<std::string> words;
    words.reserve(settings.size());
    for (const Setting& setting : settings) words.push_back(fmt::format("{}={}", setting.key, spell(setting.value)));
    fail(error.kind(), "{0}: {1}\n  problem: {0}:{2}", schema.op, error.what(), printable(join(words, ",")));
  }
}

Problem::Problem(const ProblemSchema& schema, std::vector<std::optional<Value>> given) : schema_(&schema) {
  for (size_t i = 0; i < given.size(); ++i) {
    const KeySpec& key = schema.keys[i];
    if (!given[i] && key.fallback.empty()) reject("{} is required", key.name);
    values_.push_back(given[i] ? std::move(*given[i]) : default_of(key));
  }
}

size_t Problem::index_of(std::string_view key) const {
  const auto found = std::ranges::find(schema_->keys, key, &KeySpec::name);
  if (found == schema_->keys.end()) fail(ErrorKind::internal, "{} has no key {}", op(), key);
  return found - schema_->keys.begin();
}

Problem::Value Problem::default_of(const KeySpec& key) const {
  if (key.fallback_for != nullptr) return parse_value(key, key.fallback_for(word(key.depends_on)));
  return key.fallback.starts_with('=') ? value(key.fallback.substr(1)) : parse_value(key, key.fallback);
}

Problem Problem::with(std::string_view key, Value new_value) const {
  Problem changed = *this;
  Value& slot = changed.values_[index_of(key)];
  if (slot.index() != new_value.index()) fail(ErrorKind::internal, "{}: {} takes another kind of value", op(), key);
  slot = std::move(new_value);
  return changed;
}

std::string Problem::line() const {
  std::vector<std::string> settings;
  for (size_t i = 0; i < values_.size(); ++i) {
    const KeySpec& key = schema_->keys[i];
    if (!key.fallback.empty() && values_[i] == default_of(key)) continue;
    settings.push_back(fmt::format("{}={}", key.name, spell(values_[i])));
  }
  return fmt::format("{}:{}", op(), join(settings, ","));
}

void Problem::refuse(std::string_view reason, ErrorKind kind) const {
  fail(kind, "{}: {}\n  problem: {}", op(), reason, line());
}

}  // namespace tilewright
