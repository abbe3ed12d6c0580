#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tilewright::cli {

// A whole number, or one with a suffix as in vLLM: 32k is 32,000, and 32K, or SGLang's 32Ki, is 32,768. Likewise m and
// M. Only the decimal ones take a fraction, as in 25.6k.
std::optional<int64_t> parse_length(std::string_view text);

// As that, for a count of tokens. Throws `invalid_input`, which also offers `alternative`, like ", or auto".
int64_t read_length(std::string_view flag, const std::string& given, std::string_view alternative = "");

}  // namespace tilewright::cli
