#pragma once

#include <map>
#include <string>

#include "support/json/value.h"

namespace tilewright {

// Where a format writes strings with no quotes, only a parameter's schema tells "3" from 3.
enum class ParameterType { other, string, string_or_null };
using ParameterTypes = std::map<std::string, ParameterType, std::less<>>;

// Of a tool's `parameters`, a JSON Schema.
ParameterTypes parameter_types_of(const JsonValue& schema);

}  // namespace tilewright
