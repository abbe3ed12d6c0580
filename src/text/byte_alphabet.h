#pragma once

#include <optional>
#include <string>
#include <string_view>

// How vocabularies spell raw bytes.
namespace tilewright::text {

// Byte-level BPE gives each byte a visible character: a space is "Ġ".
std::string to_byte_alphabet(std::string_view bytes);
// Empty if `token` has a character outside that alphabet.
std::optional<std::string> from_byte_alphabet(std::string_view token);

// Byte fallback gives each byte a token: a line feed is "<0x0A>".
std::string fallback_token(char byte);
std::optional<char> byte_of_fallback_token(std::string_view token);

}  // namespace tilewright::text
