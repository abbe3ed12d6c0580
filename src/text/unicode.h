#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright::text {

// How the bytes at the start of a string read as UTF-8.
struct Utf8Prefix {
  enum class Kind { character, cut_short, invalid };
  Kind kind;
  size_t bytes;  // of the character, or of the longest start of one (at least 1)
};

// `bytes` is not empty.
Utf8Prefix scan_utf8(std::string_view bytes);
std::optional<size_t> find_invalid_utf8(std::string_view bytes);
// For a parser's message, which may quote half a character.
std::string_view up_to_invalid_utf8(std::string_view bytes);
std::string to_utf8(char32_t code_point);

// The rest take valid UTF-8. These two give an empty view for an empty text.
std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);
std::vector<std::string_view> characters(std::string_view text);
int64_t count_characters(std::string_view text);
char32_t code_point_of(std::string_view character);

// Unicode's White_Space property.
bool is_white_space(std::string_view character);
// A letter, mark, decimal digit or connector, as \w matches.
bool is_word_character(std::string_view character);
// As Python's str.isprintable.
bool is_printable(std::string_view character);

// A character at a time, so "ß" stays one letter.
std::string upper_case(std::string_view text);
std::string lower_case(std::string_view text);

template <class Predicate>
std::string_view strip_left(std::string_view text, const Predicate& strips) {
  while (!text.empty() && strips(first_character(text))) text.remove_prefix(first_character(text).size());
  return text;
}

template <class Predicate>
std::string_view strip_right(std::string_view text, const Predicate& strips) {
  while (!text.empty() && strips(last_character(text))) text.remove_suffix(last_character(text).size());
  return text;
}

struct NormalForm {
  bool composed;
  bool compatibility;
};

std::string to_normal_form(std::string_view text, NormalForm form);

}  // namespace tilewright::text
