#include "text/byte_alphabet.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <unordered_map>

#include "text/unicode.h"

namespace tilewright::text {
namespace {

struct Alphabet {
  std::array<std::string, 256> character_of;
  std::unordered_map<char32_t, char> byte_of;
};

// Visible Latin-1 bytes stand for themselves; the others take the characters from U+0100 on.
const Alphabet& alphabet() {
  static const Alphabet table = [] {
    Alphabet built;
    char32_t next_spare = 0x100;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool visible = (byte >= '!' && byte <= '~') || (byte >= 0xa1 && byte != 0xad);
      const char32_t point = visible ? byte : next_spare++;
      built.character_of[byte] = to_utf8(point);
      built.byte_of[point] = static_cast<char>(byte);
    }
    return built;
  }();
  return table;
}

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  const Alphabet& table = alphabet();
  std::string spelled;
  for (const char byte : bytes) spelled += table.character_of[static_cast<unsigned char>(byte)];
  return spelled;
}

std::optional<std::string> from_byte_alphabet(std::string_view token) {
  const Alphabet& table = alphabet();
  std::string bytes;
  for (const std::string_view character : characters(token)) {
    const auto found = table.byte_of.find(code_point_of(character));
    if (found == table.byte_of.end()) return std::nullopt;
    bytes += found->second;
  }
  return bytes;
}

std::string fallback_token(char byte) { return fmt::format("<0x{:02X}>", static_cast<unsigned char>(byte)); }

std::optional<char> byte_of_fallback_token(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace tilewright::text
