#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace tilewright::text {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

size_t length_from_lead(unsigned char lead) { return lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4; }

// The second byte is what rules out overlong forms, surrogates and values past U+10FFFF.
bool may_follow_lead(unsigned char lead, unsigned char second) {
  const int lowest = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  const int highest = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  return second >= lowest && second <= highest;
}

utf8proc_category_t category_of(std::string_view character) { return utf8proc_category(code_point_of(character)); }

bool is_separator(utf8proc_category_t category) {
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

std::string map_characters(std::string_view text, utf8proc_int32_t (*map)(utf8proc_int32_t)) {
  std::string mapped;
  for (const std::string_view character : characters(text)) mapped += to_utf8(map(code_point_of(character)));
  return mapped;
}

CodePoints decompose(std::string_view text, bool compatibility) {
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  CodePoints points;
  std::array<utf8proc_int32_t, 32> parts{};  // Unicode's longest decomposition has 18
  for (const std::string_view character : characters(text)) {
    const auto count = utf8proc_decompose_char(code_point_of(character), parts.data(), parts.size(), options, nullptr);
    points.insert(points.end(), parts.begin(), parts.begin() + count);
  }
  return points;
}

// utf8proc's own sort takes quadratic time on a long run of marks.
void order_marks(CodePoints& points) {
  const auto combining_class = [](utf8proc_int32_t point) { return utf8proc_get_property(point)->combining_class; };
  for (auto run = points.begin(); run != points.end();) {
    const auto end = std::find_if(run, points.end(), [&](auto point) { return combining_class(point) == 0; });
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = end == run ? end + 1 : end;
  }
}

CodePoints compose(CodePoints points) {
  // utf8proc 2.8 drops this vowel after a Hangul syllable. It composes with nothing, so a run may start there.
  constexpr utf8proc_int32_t kHangulOYae = 0x11a7;
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  CodePoints composed;
  for (auto run = points.begin(); run != points.end();) {
    const auto end = std::find(run + 1, points.end(), kHangulOYae);
    composed.insert(composed.end(), run, run + utf8proc_normalize_utf32(&*run, end - run, kOptions));
    run = end;
  }
  return composed;
}

}  // namespace

Utf8Prefix scan_utf8(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes[0]);
  if (lead >= 0x80 && (lead < 0xc2 || lead > 0xf4)) return {Utf8Prefix::Kind::invalid, 1};
  const size_t length = length_from_lead(lead);
  for (size_t i = 1; i < length; ++i) {
    if (i == bytes.size()) return {Utf8Prefix::Kind::cut_short, i};
    const bool fits = i == 1 ? may_follow_lead(lead, bytes[i]) : continues_character(bytes[i]);
    if (!fits) return {Utf8Prefix::Kind::invalid, i};
  }
  return {Utf8Prefix::Kind::character, length};
}

std::optional<size_t> find_invalid_utf8(std::string_view bytes) {
  for (size_t offset = 0; offset < bytes.size();) {
    const Utf8Prefix prefix = scan_utf8(bytes.substr(offset));
    if (prefix.kind != Utf8Prefix::Kind::character) return offset;
    offset += prefix.bytes;
  }
  return std::nullopt;
}

std::string_view up_to_invalid_utf8(std::string_view bytes) {
  return bytes.substr(0, find_invalid_utf8(bytes).value_or(bytes.size()));
}

std::string to_utf8(char32_t code_point) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code_point, bytes.data())};
}

std::string_view first_character(std::string_view text) {
  return text.empty() ? text : text.substr(0, length_from_lead(text[0]));
}

std::string_view last_character(std::string_view text) {
  size_t start = text.empty() ? 0 : text.size() - 1;
  while (start > 0 && continues_character(text[start])) --start;
  return text.substr(start);
}

std::vector<std::string_view> characters(std::string_view text) {
  std::vector<std::string_view> all;
  for (; !text.empty(); text.remove_prefix(all.back().size())) all.push_back(first_character(text));
  return all;
}

int64_t count_characters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, continues_character);
}

char32_t code_point_of(std::string_view character) {
  utf8proc_int32_t point = 0;
  utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(character.data()), character.size(), &point);
  return point;
}

bool is_white_space(std::string_view character) {
  const char32_t point = code_point_of(character);
  return (point >= '\t' && point <= '\r') || point == 0x85 || is_separator(category_of(character));
}

bool is_word_character(std::string_view character) {
  const utf8proc_category_t category = category_of(character);
  const bool is_joiner = character == "\u200c" || character == "\u200d";
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) || category == UTF8PROC_CATEGORY_PC ||
         is_joiner;
}

bool is_printable(std::string_view character) {
  const utf8proc_category_t category = category_of(character);
  return character == " " || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string upper_case(std::string_view text) { return map_characters(text, utf8proc_toupper); }
std::string lower_case(std::string_view text) { return map_characters(text, utf8proc_tolower); }

std::string to_normal_form(std::string_view text, NormalForm form) {
  CodePoints points = decompose(text, form.compatibility);
  order_marks(points);
  if (form.composed) points = compose(std::move(points));
  std::string normal;
  for (const utf8proc_int32_t point : points) normal += to_utf8(point);
  return normal;
}

}  // namespace tilewright::text
