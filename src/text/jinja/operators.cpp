#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"
#include "support/strings.h"
#include "text/jinja/limits.h"
#include "text/unicode.h"

namespace tilewright::jinja {
namespace {

[[noreturn]] void fail_operands(std::string_view name, const Value& left, const Value& right) {
  fail(ErrorKind::invalid_input, "cannot apply '{}' to {} and {}", name, left.describe(), right.describe());
}

[[noreturn]] void fail_overflow() { fail(ErrorKind::unsupported, "an integer past 64 bits is not supported"); }

int64_t integer_power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1 && __builtin_mul_overflow(result, base, &result)) fail_overflow();
    if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) fail_overflow();
  }
  return result;
}

int64_t integer_arithmetic(std::string_view name, int64_t left, int64_t right) {
  if (name == "**") return integer_power(left, right);
  if (name == "%" || name == "//") {
    if (right == -1) return name == "%" ? 0 : integer_arithmetic("-", 0, left);
    const bool rounds_down = left % right != 0 && (left < 0) != (right < 0);
    return name == "%" ? left % right + (rounds_down ? right : 0) : left / right - (rounds_down ? 1 : 0);
  }
  int64_t result = 0;
  const bool overflows = name == "+"   ? __builtin_add_overflow(left, right, &result)
                         : name == "-" ? __builtin_sub_overflow(left, right, &result)
                                       : __builtin_mul_overflow(left, right, &result);
  if (overflows) fail_overflow();
  return result;
}

double real_arithmetic(std::string_view name, double left, double right) {
  if (name == "+") return left + right;
  if (name == "-") return left - right;
  if (name == "*") return left * right;
  if (name == "/") return left / right;
  if (name == "**") return std::pow(left, right);
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return name == "%" ? remainder : std::round((left - remainder) / right);
}

Value arithmetic(std::string_view name, const Value& left, const Value& right) {
  if ((name[0] == '/' || name == "%") && !right.truth()) fail(ErrorKind::invalid_input, "division by zero");
  const bool integral =
      left.as_integer() && right.as_integer() && name != "/" && (name != "**" || right.integer() >= 0);
  if (integral) return integer_arithmetic(name, left.integer(), right.integer());
  return real_arithmetic(name, *left.as_number(), *right.as_number());
}

template <class Sequence>
Sequence repeated(const Sequence& sequence, int64_t times) {
  Sequence result;
  if (sequence.empty() || times <= 0) return result;
  const size_t bytes = sequence.size() * sizeof(sequence[0]) * std::min<size_t>(times, kMaxBytes + 1);
  check_size(bytes);
  spend_on_making(bytes);
  result.resize(sequence.size() * times);
  for (auto place = result.begin(); place != result.end();) place = std::ranges::copy(sequence, place).out;
  return result;
}

bool contains(const Value& container, const Value& item) {
  if (const auto* text = container.get<std::string>()) {
    spend_on_search(*text, item.string());
    return text->find(item.string()) != std::string::npos;
  }
  if (const auto* dict = container.get<Dict>()) return dict->find(item) != nullptr;
  if (const auto* list = container.get<List>()) return std::ranges::find(list->items, item) != list->items.end();
  if (!container.is<Undefined>()) fail_operands("in", item, container);
  return false;
}

void require_defined(const Value& object, std::string_view part) {
  if (object.is<Undefined>()) fail(ErrorKind::invalid_input, "cannot take {} of {}", part, object.describe());
}

// Python finds these before a key of the same name, which tools' schemas run into with "items".
bool is_dict_method(std::string_view name) {
  return name == "items" || name == "keys" || name == "values" || name == "get";
}

// The name is only for messages, and a list may come to hold many copies of it.
Value absent(const std::string& name) { return Undefined{name.substr(0, kMaxNameBytes)}; }

Value loop_attribute(const Loop& loop, const std::string& name) {
  const int64_t length = std::ssize(*loop.items);
  if (name == "index") return loop.index + 1;
  if (name == "index0") return loop.index;
  if (name == "revindex") return length - loop.index;
  if (name == "revindex0") return length - loop.index - 1;
  if (name == "first") return loop.index == 0;
  if (name == "last") return loop.index == length - 1;
  if (name == "length") return length;
  if (name == "depth") return int64_t{1};
  if (name == "depth0") return int64_t{0};
  if (name == "previtem" && loop.index > 0) return (*loop.items)[loop.index - 1];
  if (name == "nextitem" && loop.index + 1 < length) return (*loop.items)[loop.index + 1];
  return absent("loop." + name);
}

template <class Item>
Value item_at(const std::vector<Item>& items, int64_t index) {
  const int64_t position = index < 0 ? index + std::ssize(items) : index;
  if (position < 0 || position >= std::ssize(items)) return Undefined{fmt::format("[{}]", index)};
  return items[position];
}

template <class Item>
std::vector<Item> sliced(const std::vector<Item>& items, const Value& start, const Value& stop, const Value& step) {
  const int64_t length = std::ssize(items);
  const int64_t stride = step.is<None>() ? 1 : std::clamp(step.integer(), -length - 1, length + 1);
  if (stride == 0) fail(ErrorKind::invalid_input, "a slice's step is zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + length;
  const auto position = [&](const Value& bound, int64_t otherwise) {
    if (bound.is<None>()) return otherwise;
    return std::clamp(bound.integer() + (bound.integer() < 0 ? length : 0), lowest, highest);
  };
  const int64_t end = position(stop, stride > 0 ? highest : lowest);
  std::vector<Item> result;
  for (int64_t i = position(start, stride > 0 ? lowest : highest); stride > 0 ? i < end : i > end; i += stride) {
    result.push_back(items[i]);
  }
  return result;
}

}  // namespace

Value apply_unary(std::string_view name, const Value& operand) {
  if (name == "not") return !operand.truth();
  if (!operand.as_number()) fail(ErrorKind::invalid_input, "cannot apply '{}' to {}", name, operand.describe());
  return arithmetic("*", int64_t{name == "-" ? -1 : 1}, operand);
}

Value apply_binary(std::string_view name, const Value& left, const Value& right) {
  if (name == "~") return left.text() + right.text();
  if (left.as_number() && right.as_number()) return arithmetic(name, left, right);
  const auto* text = left.get<std::string>();
  const auto* list = left.get<List>();
  if (name == "+" && text && right.is<std::string>()) return *text + right.string();
  if (name == "+" && list && right.is<List>()) {
    Values items = list->items;
    items.insert(items.end(), right.get<List>()->items.begin(), right.get<List>()->items.end());
    return {std::move(items), list->kind};
  }
  if (name == "*" && left.as_integer()) return apply_binary(name, right, left);
  if (name == "*" && text && right.as_integer()) return repeated(*text, right.integer());
  if (name == "*" && list && right.as_integer()) return {repeated(list->items, right.integer()), list->kind};
  if (name == "%" && text) fail(ErrorKind::unsupported, "formatting a string with '%' is not supported");
  fail_operands(name, left, right);
}

bool is_less(const Value& left, const Value& right) {
  spend(1);
  if (left.as_integer() && right.as_integer()) return left.integer() < right.integer();
  if (left.as_number() && right.as_number()) return left.as_number() < right.as_number();
  if (left.is<std::string>() && right.is<std::string>()) return left.string() < right.string();
  if (!left.is<List>() || !right.is<List>()) fail_operands("<", left, right);
  const Values& first = left.get<List>()->items;
  const Values& second = right.get<List>()->items;
  const auto [in_first, in_second] = std::ranges::mismatch(first, second);
  return in_second != second.end() && (in_first == first.end() || is_less(*in_first, *in_second));
}

bool compare(std::string_view name, const Value& left, const Value& right) {
  if (name == "==" || name == "!=") return (left == right) == (name == "==");
  if (name.ends_with("in")) return contains(right, left) == (name == "in");
  const bool strictly = name[0] == '<' ? is_less(left, right) : is_less(right, left);
  return strictly || (name.ends_with('=') && left == right);
}

Value get_attribute(const Value& object, const std::string& name) {
  require_defined(object, in_quotes(name));
  if (const auto* loop = object.get<Loop>()) return loop_attribute(*loop, name);
  if (const auto* dict = object.get<Dict>()) {
    if (is_dict_method(name)) return Function{name};
    if (const Value* value = dict->find(name)) return *value;
  }
  if (const Variables* variables = object.as_namespace(); variables && variables->contains(name))
    return variables->at(name);
  return absent(name);
}

Value get_item(const Value& object, const Value& key) {
  if (const auto* dict = object.get<Dict>()) {
    if (const Value* value = dict->find(key)) return *value;
  }
  if (key.is<std::string>()) return get_attribute(object, key.string());
  require_defined(object, "an item");
  if (const auto index = key.as_integer()) {
    if (const auto* list = object.get<List>()) return item_at(list->items, *index);
    if (const auto* string = object.get<std::string>()) return item_at(characters_of(*string), *index);
  }
  return Undefined{"an item"};
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (const auto* list = object.get<List>()) return {sliced(list->items, start, stop, step), list->kind};
  if (!object.is<std::string>()) fail(ErrorKind::invalid_input, "cannot take a slice of {}", object.describe());
  return join(sliced(characters_of(object.string()), start, stop, step), "");
}

void set_attribute(const Value& object, const std::string& name, const Value& value) {
  Variables* variables = object.as_namespace();
  if (!variables) fail(ErrorKind::invalid_input, "cannot set {} on {}", in_quotes(name), object.describe());
  Extent().add(value);
  spend_on_making(name.size());
  (*variables)[name] = value;
}

}  // namespace tilewright::jinja
