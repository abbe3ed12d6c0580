#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "support/json/value.h"
#include "text/answer_formats.h"

namespace tilewright {

struct ToolCall {
  std::string name;
  std::string arguments;  // a JSON object

  bool operator==(const ToolCall&) const = default;
};

// Where a format writes strings with no quotes, only a parameter's schema tells "3" from 3.
enum class ParameterType { other, string, string_or_null };
using ParameterTypes = std::map<std::string, ParameterType, std::less<>>;
// By name.
using Tools = std::map<std::string, ParameterTypes, std::less<>>;

// Of a tool's `parameters`, a JSON Schema.
ParameterTypes parameter_types_of(const JsonValue& schema);

struct CallBlock {
  std::vector<ToolCall> calls;  // none if the text is no block
  size_t bytes = 0;
  bool may_go_on = false;  // it is none so far, but more text could make it one
};

// From the start of `text`, which follows one of the format's `opens`, or with `is_unmarked` begins with it. No text
// that follows a block changes it.
CallBlock read_call_block(std::string_view text, const CallFormat& format, const Tools& tools);

}  // namespace tilewright
