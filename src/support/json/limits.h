#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

// Bounds on the JSON in a model's files. The largest real ones are tokenizers, of 35 MB and 2 million values.
namespace tilewright {

constexpr size_t kLargestJsonFile = size_t{64} << 20;
constexpr int kDeepestJson = 64;
constexpr int64_t kMaxJsonValues = 4'000'000;

// For use before a parser builds its tree. Throws `invalid_input` past the limits of nesting and values, and for a zero
// byte, which a parser would take for the end. `source` begins the error.
void check_json_limits(std::string_view json, std::string_view source);

// The message of a parser that failed on `json`, without its code in front and the raw input behind.
std::string json_error_reason(std::string_view message, std::string_view json);

}  // namespace tilewright
