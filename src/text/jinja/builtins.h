#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "text/jinja/value.h"

namespace tilewright::jinja {

struct Arguments {
  // A value for each parameter, Undefined where none is given. Throws for an argument that fits no parameter.
  Values match(const std::vector<std::string>& parameters) const;
  bool gives(size_t position, std::string_view parameter) const;
  size_t size() const { return positional.size() + named.size(); }

  std::string_view callee;
  Values positional;
  std::vector<std::pair<std::string, Value>> named;
};

// False for an optional argument that is left out or is none.
inline bool is_given(const Value& argument) { return !argument.is<Undefined>() && !argument.is<None>(); }

using Filter = Value (*)(const Value& input, const Arguments&);
using Test = bool (*)(const Value& input, const Arguments&);
using Global = Value (*)(const Arguments&);

// Null for an unknown name.
Filter find_filter(std::string_view name);
Test find_test(std::string_view name);
Global find_global(std::string_view name);

// Calls the method that `arguments.callee` names.
Value call_method(const Value& object, const Arguments& arguments);

// A dict's (key, value) tuples.
Values pairs_of(const Dict& dict);
// From key, value, key, value, ...
Value dict_of_alternating(const Values& keys_and_values);

}  // namespace tilewright::jinja
