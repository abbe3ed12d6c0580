#include "text/jinja/strings.h"

#include <algorithm>
#include <limits>

#include "support/error.h"
#include "text/jinja/limits.h"
#include "text/unicode.h"

namespace tilewright::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
using Parts = std::vector<std::string_view>;

Value strip(std::string_view string, const Arguments& arguments) {
  const Value chars = arguments.match({"chars"})[0];
  const auto strips = [&](std::string_view character) {
    spend(1);
    if (!is_given(chars)) return is_space(character);
    spend_on_search(chars.string(), character);
    return chars.string().find(character) != kNowhere;
  };
  if (arguments.callee != "rstrip") string = text::strip_left(string, strips);
  if (arguments.callee != "lstrip") string = text::strip_right(string, strips);
  return string;
}

// Absent or negative means no limit.
size_t limit_of(const Value& count) {
  return is_given(count) && count.integer() >= 0 ? count.integer() : std::numeric_limits<size_t>::max();
}

Parts split_at(std::string_view string, std::string_view separator, size_t limit, bool from_right = false) {
  if (separator.empty()) fail(ErrorKind::unsupported, "searching for an empty string is not supported");
  spend_on_search(string, separator);
  Parts parts;
  while (parts.size() < limit) {
    spend(1);
    const size_t at = from_right ? string.rfind(separator) : string.find(separator);
    if (at == kNowhere) break;
    const std::string_view before = string.substr(0, at);
    const std::string_view after = string.substr(at + separator.size());
    parts.push_back(from_right ? after : before);
    string = from_right ? before : after;
  }
  parts.push_back(string);
  if (from_right) std::ranges::reverse(parts);
  return parts;
}

Parts split_words(std::string_view string, size_t limit) {
  spend(string.size());
  Parts words;
  while (!(string = text::strip_left(string, is_space)).empty()) {
    const auto in_word = [&](std::string_view character) { return words.size() == limit || !is_space(character); };
    const std::string_view rest = text::strip_left(string, in_word);
    words.push_back(string.substr(0, string.size() - rest.size()));
    string = rest;
  }
  return words;
}

Value list_of(const Parts& parts) {
  check_size(parts.size() * sizeof(Value));
  return Values(parts.begin(), parts.end());
}

Value split(std::string_view string, const Arguments& arguments) {
  const Values given = arguments.match({"sep", "maxsplit"});
  const bool from_right = arguments.callee == "rsplit";
  if (!is_given(given[0]) && !from_right) return list_of(split_words(string, limit_of(given[1])));
  return list_of(split_at(string, given[0].string(), limit_of(given[1]), from_right));
}

Value split_lines(std::string_view string) {
  constexpr std::u32string_view kBreaks = U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029";
  const auto in_line = [&](std::string_view character) {
    return kBreaks.find(text::code_point_of(character)) == kNowhere;
  };
  Parts lines;
  while (!string.empty()) {
    const std::string_view rest = text::strip_left(string, in_line);
    lines.push_back(string.substr(0, string.size() - rest.size()));
    string = rest.substr(rest.starts_with("\r\n") ? 2 : text::first_character(rest).size());
  }
  return list_of(lines);
}

std::string joined(const Parts& parts, std::string_view separator) {
  std::string result;
  for (const std::string_view& part : parts) {
    if (&part != parts.data()) append(result, separator);
    append(result, part);
  }
  return result;
}

Value join_items(std::string_view separator, const Values& items) {
  Parts parts;
  for (const Value& item : items) parts.emplace_back(item.string());
  return joined(parts, separator);
}

Value replace(std::string_view string, const Arguments& arguments) {
  const Values given = arguments.match({"old", "new", "count"});
  return joined(split_at(string, given[0].string(), limit_of(given[2])), given[1].string());
}

bool has_affix(std::string_view string, const Arguments& arguments) {
  const Value affix = arguments.match({"affix"})[0];
  return std::ranges::any_of(affix.is<List>() ? affix.items() : Values{affix}, [&](const Value& one) {
    return arguments.callee == "startswith" ? string.starts_with(one.string()) : string.ends_with(one.string());
  });
}

int64_t find(std::string_view string, const Arguments& arguments) {
  const std::string part = arguments.match({"sub"})[0].string();
  spend_on_search(string, part);
  const size_t at = arguments.callee == "find" ? string.find(part) : string.rfind(part);
  return at == kNowhere ? -1 : text::count_characters(string.substr(0, at));
}

std::string capitalize(std::string_view string) {
  const std::string_view first = text::first_character(string);
  return text::upper_case(first) + text::lower_case(string.substr(first.size()));
}

std::string title(std::string_view string) {
  std::string result;
  bool in_word = false;
  for (const std::string_view character : text::characters(string)) {
    const std::string upper = text::upper_case(character);
    const std::string lower = text::lower_case(character);
    result += in_word ? lower : upper;
    in_word = upper != lower;
  }
  return result;
}

}  // namespace

bool is_space(std::string_view character) {
  return text::is_white_space(character) || (character[0] >= '\x1c' && character[0] <= '\x1f');
}

std::optional<Value> call_string_method(std::string_view string, const Arguments& arguments) {
  const std::string_view name = arguments.callee;
  if (name == "strip" || name == "lstrip" || name == "rstrip") return strip(string, arguments);
  if (name == "split" || name == "rsplit") return split(string, arguments);
  if (name == "startswith" || name == "endswith") return has_affix(string, arguments);
  if (name == "find" || name == "rfind") return find(string, arguments);
  if (name == "replace") return replace(string, arguments);
  if (name == "join") return join_items(string, arguments.match({"iterable"})[0].items());
  if (name == "count") return std::ssize(split_at(string, arguments.match({"sub"})[0].string(), kNowhere)) - 1;

  // The rest go through the text a character at a time.
  spend(string.size());
  std::optional<Value> result;
  if (name == "splitlines") result = split_lines(string);
  if (name == "upper") result = text::upper_case(string);
  if (name == "lower") result = text::lower_case(string);
  if (name == "capitalize") result = capitalize(string);
  if (name == "title") result = title(string);
  if (result) arguments.match({});
  return result;
}

}  // namespace tilewright::jinja
