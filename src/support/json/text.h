#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <unordered_map>

// What JsonValue does to a text before and beside nlohmann/json's parser. `source` begins each error.
namespace tilewright {

// A model's JSON file, of at most 64 MiB. Python writes Infinity, -Infinity and NaN, which JSON lacks. They become
// strings, so that they stop nothing under a key that has no use, and are refused by name where a number is needed.
std::string read_json_text(const std::filesystem::path& path);

// For use before a parser builds its tree. Throws `invalid_input` past the limits of nesting and values, and for a zero
// byte, which a parser would take for the end.
void check_json_limits(std::string_view json, std::string_view source);

// The message of a parser that failed on `json`, without its code in front and the raw input behind.
std::string json_error_reason(std::string_view message, std::string_view json);

// Like "rope_scaling.factor" and "messages[0]".
std::string json_path(const std::string& parent, std::string_view key);
std::string json_path(const std::string& parent, size_t index);

// The line of each value, by its path. Throws `invalid_input`, with the line, for bad syntax, for a key that is given
// twice, and past the limit of nesting.
using JsonLines = std::unordered_map<std::string, int>;
JsonLines find_json_lines(const std::string& json, std::string_view source);

}  // namespace tilewright
