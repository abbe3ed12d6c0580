#pragma once

#include <string>
#include <string_view>

namespace tilewright::text {

// Python writes Infinity, -Infinity and NaN, which JSON lacks. This makes strings of them, so that they stop nothing
// under a key that has no use, and are refused by name where a number is needed.
std::string quote_non_finite(std::string_view json);

}  // namespace tilewright::text
