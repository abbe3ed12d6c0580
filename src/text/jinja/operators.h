#pragma once

#include <string>
#include <string_view>

#include "text/jinja/value.h"

// Python's operators, each named as a template spells it.
namespace tilewright::jinja {

Value apply_unary(std::string_view name, const Value& operand);
Value apply_binary(std::string_view name, const Value& left, const Value& right);
// ==, !=, <, <=, >, >=, in and not in.
bool compare(std::string_view name, const Value& left, const Value& right);
bool is_less(const Value& left, const Value& right);

// These give Undefined for what is absent, and throw if `object` itself is.
Value get_attribute(const Value& object, const std::string& name);
Value get_item(const Value& object, const Value& key);
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);
// Only a namespace allows it.
void set_attribute(const Value& object, const std::string& name, const Value& value);

}  // namespace tilewright::jinja
