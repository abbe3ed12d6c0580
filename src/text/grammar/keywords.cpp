#include "text/grammar/keywords.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>

#include "support/strings.h"

namespace tilewright::grammar {
namespace {

constexpr ErrorKind kUnsupported = ErrorKind::unsupported;

constexpr auto kTypeNames =
    std::to_array<std::string_view>({"null", "boolean", "integer", "number", "string", "array", "object"});

// Lists have spaces between their words. These say nothing of a value, and neither does a key that starts with "x-".
constexpr std::string_view kAnnotations =
    "title description default examples example deprecated readOnly writeOnly discriminator $comment $schema $defs "
    "definitions";
// Each gives the whole meaning of its schema.
constexpr std::string_view kCombiners = "$ref anyOf oneOf allOf";
constexpr std::string_view kListings = "enum const";
// For each Type.
constexpr std::array<std::string_view, kTypeCount> kKeywordsOfType{
    "",
    "",
    "",
    "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    "minLength maxLength pattern format",
    "items prefixItems minItems maxItems",
    "properties required additionalProperties"};
// With these values, keywords that can't be enforced ask for nothing.
constexpr auto kHarmless =
    std::to_array<std::pair<std::string_view, std::string_view>>({{"uniqueItems", "false"},
                                                                  {"minProperties", "0"},
                                                                  {"nullable", "false"},
                                                                  {"propertyNames", R"({"type":"string"})"}});

bool is_in(std::string_view list, std::string_view word) {
  return !word.empty() && std::ranges::count(split(list, ' '), word) != 0;
}

std::optional<Type> type_of_keyword(std::string_view key) {
  const auto found = std::ranges::find_if(kKeywordsOfType, [&](std::string_view list) { return is_in(list, key); });
  return found != kKeywordsOfType.end() ? std::optional(static_cast<Type>(found - kKeywordsOfType.begin()))
                                        : std::nullopt;
}

bool asks_nothing(const Schema& schema, std::string_view key, bool is_root) {
  // Further in, an $id would change what a $ref means.
  if (is_in(kAnnotations, key) || key.starts_with("x-") || (key == "$id" && is_root)) return true;
  return std::ranges::any_of(kHarmless,
                             [&](const auto& row) { return row.first == key && row.second == schema[key].json(); });
}

const std::map<std::string_view, std::string>& format_patterns() {
  static const auto kPatterns = [] {
    const std::string year = R"([1-9]\d{3})",
                      leap_year = R"(([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00))";
    const std::string date = "(" + year +
                             R"(-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|)" +
                             leap_year + "-02-29)";
    const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)",
                      time = minute + R"(:[0-5]\d(\.\d{1,6})?(Z|[+-])" + minute + ")";
    const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))", hex = "[0-9a-f]";
    const std::string domain = R"(([a-z0-9]{1,20}(-[a-z0-9]{1,20})?\.){1,4}[a-z]{2,12})";
    const std::string clock = R"(T(\d{1,4}H(\d{1,4}M(\d{1,4}S)?)?|\d{1,4}M(\d{1,4}S)?|\d{1,4}S))";
    std::map<std::string_view, std::string> patterns{
        {"date", date},
        {"time", time},
        {"date-time", date + "T" + time},
        {"duration",
         R"(P(\d{1,4}W|(\d{1,3}Y(\d{1,3}M(\d{1,4}D)?)?|\d{1,3}M(\d{1,4}D)?|\d{1,4}D)()" + clock + ")?|" + clock + ")"},
        {"uuid", fmt::format("{0}{{8}}(-{0}{{4}}){{3}}-{0}{{12}}", hex)},
        {"ipv4", fmt::format(R"({0}(\.{0}){{3}})", octet)},
        {"ipv6",
         fmt::format(
             "{0}{{1,4}}(:{0}{{1,4}}){{7}}|({0}{{1,4}}(:{0}{{1,4}}){{0,3}})?::({0}{{1,4}}(:{0}{{1,4}}){{0,2}})?", hex)},
        {"hostname", domain},
        {"email", R"([\w+-]{1,20}(\.[\w+-]{1,20}){0,2}@)" + domain},
        // It is mostly met with a maxLength, which multiplies its states.
        {"uri", R"(https?://([a-z0-9]+(-[a-z0-9]+)*\.)+[a-z]+([/?]([\w.~:/?@!$&'()*+,;=-]|%[0-9A-F]{2})*)?)"}};
    for (auto& [name, pattern] : patterns) pattern = fmt::format("^({})$", pattern);
    return patterns;
  }();
  return kPatterns;
}

}  // namespace

void check_keywords(const Schema& schema, bool is_root) {
  std::vector<std::string> keys = schema.keys();
  std::erase_if(keys, [&](const std::string& key) { return asks_nothing(schema, key, is_root); });
  for (const std::string& key : keys) {
    if (key == "type" || is_in(kCombiners, key) || is_in(kListings, key) || type_of_keyword(key)) continue;
    schema[key].refuse(fmt::format("this server can't enforce the keyword {}", in_quotes(key)), kUnsupported);
  }
  for (const std::string& key : keys) {
    for (const std::string& other : keys) {
      const bool clashes = (is_in(kCombiners, key) && other != key) ||
                           (is_in(kListings, key) && type_of_keyword(other)) || (key == "pattern" && other == "format");
      if (clashes)
        schema[other].refuse(fmt::format("this server can't enforce {} beside {}", other, key), kUnsupported);
    }
  }
  if (const Schema format = schema["format"]) pattern_of_format(format);
}

Types types_of(const Schema& schema) {
  Types types;
  if (const Schema given = schema["type"]) {
    for (const Schema& name : given.value().is<jinja::List>() ? given.items() : std::vector{given}) {
      const auto found = std::ranges::find(kTypeNames, name.text());
      if (found == kTypeNames.end()) name.refuse(fmt::format("expected one of {}", join(kTypeNames, ", ")));
      types.set(found - kTypeNames.begin());
    }
  } else {
    for (const std::string& key : schema.keys()) {
      if (const std::optional<Type> type = type_of_keyword(key)) types.set(*type);
    }
    if (types.none()) types.set();
  }
  return types[kNumber] ? types.set(kInteger) : types;
}

Type type_of(const jinja::Value& value) {
  if (value.is<jinja::None>()) return kNull;
  if (value.is<bool>()) return kBoolean;
  if (const std::optional<double> number = value.as_number())
    return *number == std::floor(*number) ? kInteger : kNumber;
  if (value.is<std::string>()) return kString;
  return value.is<jinja::List>() ? kArray : kObject;
}

std::string_view pattern_of_format(const Schema& format) {
  const auto& patterns = format_patterns();
  if (const auto found = patterns.find(format.text()); found != patterns.end()) return found->second;
  std::vector<std::string_view> names;
  names.reserve(patterns.size());
  for (const auto& row : patterns) names.push_back(row.first);
  format.refuse(fmt::format("this server can enforce only the formats {}", join(names, ", ")), kUnsupported);
}

}  // namespace tilewright::grammar
