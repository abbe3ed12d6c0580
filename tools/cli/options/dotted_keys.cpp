#include "tools/cli/options/dotted_keys.h"

#include <algorithm>

#include "support/json/object.h"
#include "support/strings.h"
#include "tools/cli/options/lengths.h"

namespace tilewright::cli {
namespace {

std::string json_or_string(const std::string& value) {
  try {
    JsonValue::parse(value, "");
    return value;
  } catch (const Error&) {
    const std::optional<int64_t> length = parse_length(value);
    return length ? JsonObject::spell(*length) : JsonObject::spell(value);
  }
}

}  // namespace

void DottedKeys::add(const std::string& flag, std::string keys, const std::string& value) {
  const bool appends = keys.ends_with('+');
  if (appends) keys.pop_back();
  std::vector<std::string_view> path = split(keys, '.');
  if (std::ranges::count(path, "") != 0)
    fail(ErrorKind::invalid_input, "{}.{} has an empty key", flag, printable(keys));
  JsonValue& object = objects_[flag];

  std::string json = json_or_string(value);
  if (appends) {
    JsonValue earlier = object;
    for (const std::string_view key : path) earlier = earlier[key];
    std::vector<std::string> items;
    for (const JsonValue& item : earlier.items()) items.push_back(item.dump());
    for (const std::string_view item : split(value, ',')) items.push_back(JsonObject::spell(item));
    json = "[" + join(items, ",") + "]";
  }
  std::ranges::reverse(path);
  for (const std::string_view key : path) json = fmt::format("{{{}:{}}}", JsonObject::spell(key), json);
  const JsonValue added = JsonValue::parse(json, flag);
  object = object ? object.overridden_by(added) : added;
}

std::vector<std::string> DottedKeys::flags() const {
  std::vector<std::string> flags;
  flags.reserve(objects_.size());
  for (const auto& [flag, object] : objects_) flags.push_back(flag);
  return flags;
}

}  // namespace tilewright::cli
