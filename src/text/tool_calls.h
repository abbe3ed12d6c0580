#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "text/answer_formats.h"
#include "text/parameter_types.h"

namespace tilewright {

struct ToolCall {
  std::string name;
  std::string arguments;  // a JSON object

  bool operator==(const ToolCall&) const = default;
};

// By name.
using Tools = std::map<std::string, ParameterTypes, std::less<>>;

struct CallBlock {
  std::vector<ToolCall> calls;  // none if the text is no block
  size_t bytes = 0;
  bool may_go_on = false;  // it is none so far, but more text could make it one
};

// From the start of `text`, which follows one of the format's `opens`, or with `is_unmarked` begins with it. No text
// that follows a block changes it.
CallBlock read_call_block(std::string_view text, const CallFormat& format, const Tools& tools);

}  // namespace tilewright
