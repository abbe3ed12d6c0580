#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/jinja/builtins.h"

namespace tilewright::jinja {

// As Python's str.isspace.
bool is_space(std::string_view character);

// The method of Python's str that `arguments.callee` names; empty if it is not supported.
std::optional<Value> call_string_method(std::string_view string, const Arguments& arguments);

}  // namespace tilewright::jinja
