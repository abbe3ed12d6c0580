#include "text/jinja/builtins.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "support/error.h"
#include "support/strings.h"
#include "text/jinja/limits.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"

namespace tilewright::jinja {
namespace {

Value range(const Arguments& arguments) {
  const Values given = arguments.match({"start", "stop", "step"});
  const bool has_start = is_given(given[1]);
  const int64_t stop = given[has_start ? 1 : 0].integer();
  const int64_t step = is_given(given[2]) ? given[2].integer() : 1;
  if (step == 0) fail(ErrorKind::invalid_input, "the step of range is zero");
  Values items;
  for (int64_t i = has_start ? given[0].integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (std::ssize(items) == kMaxRangeItems)
      fail(ErrorKind::unsupported, "range is past the limit of {} items", kMaxRangeItems);
    items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return items;
}

Value make_dict(const Arguments& arguments) {
  Entries entries;
  for (const Value& other : arguments.positional) {
    for (const Value& pair : other.is<Dict>() ? pairs_of(other.dict()) : other.items()) {
      const Values halves = pair.items();
      if (halves.size() != 2) fail(ErrorKind::invalid_input, "{} takes a dict or pairs", in_quotes(arguments.callee));
      entries.emplace_back(halves[0], halves[1]);
    }
  }
  entries.insert(entries.end(), arguments.named.begin(), arguments.named.end());
  return entries;
}

Value make_namespace(const Arguments& arguments) {
  const Value initial = make_dict(arguments);
  Value result = Value::new_namespace();
  for (const auto& [name, value] : initial.dict().entries) set_attribute(result, name.string(), value);
  return result;
}

Value raise_exception(const Arguments& arguments) {
  fail(ErrorKind::invalid_input, "the template rejects these messages: {}",
       printable(arguments.match({"message"})[0].text()));
}

Value strftime_now(const Arguments& arguments) {
  const std::string format = arguments.match({"format"})[0].string();
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 1024> text{};
  return std::string(text.data(), std::strftime(text.data(), text.size(), format.c_str(), &local));
}

std::optional<Value> call_dict_method(const Dict& dict, const Arguments& arguments) {
  if (arguments.callee == "get") {
    const Values given = arguments.match({"key", "default"});
    if (const Value* found = dict.find(given[0])) return *found;
    return arguments.gives(1, "default") ? given[1] : None{};
  }
  if (arguments.callee == "items") return pairs_of(dict);
  if (arguments.callee != "keys" && arguments.callee != "values") return std::nullopt;
  Values items;
  for (const auto& [key, value] : dict.entries) items.push_back(arguments.callee == "keys" ? key : value);
  return items;
}

bool comparing(std::string_view name, const Value& input, const Arguments& arguments) {
  return compare(name, input, arguments.match({"other"})[0]);
}

bool divides(const Value& input, const Value& divisor) { return !apply_binary("%", input, divisor).truth(); }

bool is_iterable(const Value& input, const Arguments&) {
  return input.is<List>() || input.is<Dict>() || input.is<std::string>() || input.is<Undefined>();
}

bool is_same(const Value& input, const Arguments& arguments) {
  const Value other = arguments.match({"other"})[0];
  if (!other.is<None>() && !other.is<bool>()) {
    fail(ErrorKind::unsupported, "the test 'sameas' is supported only for none, true and false");
  }
  return input == other && input.is<bool>() == other.is<bool>();
}

template <class T>
bool has_type(const Value& input, const Arguments&) {
  return input.is<T>();
}

}  // namespace

Values Arguments::match(const std::vector<std::string>& parameters) const {
  if (positional.size() > parameters.size()) {
    fail(ErrorKind::unsupported, "{} takes at most {} arguments", in_quotes(callee), parameters.size());
  }
  spend(parameters.size() * (1 + named.size()));
  Values values = positional;
  for (size_t i = values.size(); i < parameters.size(); ++i) values.emplace_back(Undefined{parameters[i]});
  for (const auto& [name, value] : named) {
    const auto parameter = std::find(parameters.begin() + positional.size(), parameters.end(), name);
    if (parameter == parameters.end()) {
      fail(ErrorKind::unsupported, "the argument {} of {} is not supported", in_quotes(name), in_quotes(callee));
    }
    values[parameter - parameters.begin()] = value;
  }
  return values;
}

bool Arguments::gives(size_t position, std::string_view parameter) const {
  return position < positional.size() ||
         std::ranges::any_of(named, [&](const auto& pair) { return pair.first == parameter; });
}

Global find_global(std::string_view name) {
  if (name == "range") return range;
  if (name == "dict") return make_dict;
  if (name == "namespace") return make_namespace;
  if (name == "raise_exception") return raise_exception;
  if (name == "strftime_now") return strftime_now;
  return nullptr;
}

Test find_test(std::string_view name) {
  using In = const Value&;
  using With = const Arguments&;
  if (name == "equalto" || name == "==") name = "eq";
  if (name == "!=") name = "ne";
  if (name == "lessthan" || name == "<") name = "lt";
  if (name == "greaterthan" || name == ">") name = "gt";
  if (name == "<=") name = "le";
  if (name == ">=") name = "ge";
  static const std::map<std::string_view, Test> tests = {
      {"undefined", has_type<Undefined>},
      {"none", has_type<None>},
      {"boolean", has_type<bool>},
      {"integer", has_type<int64_t>},
      {"float", has_type<double>},
      {"string", has_type<std::string>},
      {"mapping", has_type<Dict>},
      {"iterable", is_iterable},
      {"sequence", is_iterable},
      {"sameas", is_same},
      {"defined", [](In input, With) { return !input.is<Undefined>(); }},
      {"number", [](In input, With) { return input.as_number().has_value(); }},
      {"true", [](In input, With) { return input.is<bool>() && input.truth(); }},
      {"false", [](In input, With) { return input.is<bool>() && !input.truth(); }},
      {"even", [](In input, With) { return divides(input, int64_t{2}); }},
      {"odd", [](In input, With) { return !divides(input, int64_t{2}); }},
      {"divisibleby", [](In input, With arguments) { return divides(input, arguments.match({"num"})[0]); }},
      {"in", [](In input, With arguments) { return comparing("in", input, arguments); }},
      {"eq", [](In input, With arguments) { return comparing("==", input, arguments); }},
      {"ne", [](In input, With arguments) { return comparing("!=", input, arguments); }},
      {"lt", [](In input, With arguments) { return comparing("<", input, arguments); }},
      {"le", [](In input, With arguments) { return comparing("<=", input, arguments); }},
      {"gt", [](In input, With arguments) { return comparing(">", input, arguments); }},
      {"ge", [](In input, With arguments) { return comparing(">=", input, arguments); }},
  };
  const auto found = tests.find(name);
  return found == tests.end() ? nullptr : found->second;
}

Value call_method(const Value& object, const Arguments& arguments) {
  if (!is_given(object)) {
    fail(ErrorKind::invalid_input, "cannot call {} on {}", in_quotes(arguments.callee), object.describe());
  }
  std::optional<Value> result;
  if (const auto* dict = object.get<Dict>()) result = call_dict_method(*dict, arguments);
  if (const auto* string = object.get<std::string>()) result = call_string_method(*string, arguments);
  if (!result) {
    fail(ErrorKind::unsupported, "the method {} of {} is not supported", in_quotes(arguments.callee),
         object.describe());
  }
  return *result;
}

Values pairs_of(const Dict& dict) {
  Values pairs;
  for (const auto& [key, value] : dict.entries) pairs.emplace_back(Values{key, value}, ListKind::tuple);
  return pairs;
}

Value dict_of_alternating(const Values& keys_and_values) {
  Entries entries;
  for (size_t i = 0; i < keys_and_values.size(); i += 2)
    entries.emplace_back(keys_and_values[i], keys_and_values[i + 1]);
  return entries;
}

}  // namespace tilewright::jinja
