#include "text/parameter_types.h"

#include <vector>

namespace tilewright {
namespace {

// Of references and alternatives within each other.
constexpr int kMaxDepth = 32;

// The kinds of value that a schema allows, as bits.
constexpr unsigned kString = 1, kNull = 2, kOther = 4, kAny = kString | kNull | kOther;

unsigned kind_named(const JsonValue& type) {
  const std::string name = type.text();
  return name == "string" ? kString : name == "null" ? kNull : kOther;
}

unsigned kind_of(const JsonValue& value) { return value.is_text() ? kString : value ? kOther : kNull; }

template <class KindsOf>
unsigned union_of(const std::vector<JsonValue>& items, const KindsOf& kinds_of) {
  unsigned kinds = 0;
  for (const JsonValue& item : items) kinds |= kinds_of(item);
  return kinds;
}

class ParameterSchema {
 public:
  explicit ParameterSchema(const JsonValue& root) : root_(root) {}

  // Absent unless it is a place in this schema.
  JsonValue follow(const JsonValue& reference) const {
    const std::string address = reference.is_text() ? reference.text() : "";
    return address.starts_with('#') ? root_.at_pointer(address.substr(1)) : JsonValue();
  }

  // A value must meet all of a schema's keywords.
  unsigned kinds_of(const JsonValue& schema, int depth = 0) {
    if (!schema.is_object() || depth == kMaxDepth) return kAny;
    const auto kinds_of_part = [&](const JsonValue& part) { return kinds_of(part, depth + 1); };
    unsigned kinds = kAny;
    if (const JsonValue type = schema["type"])
      kinds &= type.is_list() ? union_of(type.items(), kind_named) : kind_named(type);
    if (const JsonValue value = schema["const"]) kinds &= kind_of(value);
    if (const JsonValue values = schema["enum"]; values.is_list()) kinds &= union_of(values.items(), kind_of);
    if (const JsonValue parts = schema["anyOf"].or_else(schema["oneOf"]); parts.is_list())
      kinds &= union_of(parts.items(), kinds_of_part);
    if (const JsonValue parts = schema["allOf"]; parts.is_list()) {
      for (const JsonValue& part : parts.items()) kinds &= kinds_of_part(part);
    }
    if (const JsonValue reference = schema["$ref"]; reference.is_text()) {
      const auto [known, is_new] = referred_kinds_.try_emplace(reference.text(), kAny);
      if (is_new) known->second = kinds_of_part(follow(reference));
      kinds &= known->second;
    }
    return kinds;
  }

 private:
  const JsonValue& root_;
  // Each definition is read once, however many refer to it.
  std::map<std::string, unsigned> referred_kinds_;
};

}  // namespace

ParameterTypes parameter_types_of(const JsonValue& schema) {
  ParameterSchema parameters(schema);
  // The schema of a recursive pydantic model is only a reference.
  const JsonValue referred = parameters.follow(schema["$ref"]);
  const JsonValue properties =
      schema["properties"].or_else(referred.is_object() ? referred["properties"] : JsonValue());
  ParameterTypes types;
  if (!properties) return types;
  for (const std::string& name : properties.keys()) {
    const unsigned kinds = parameters.kinds_of(properties[name]);
    if (kinds == kString) types[name] = ParameterType::string;
    if (kinds == (kString | kNull)) types[name] = ParameterType::string_or_null;
  }
  return types;
}

}  // namespace tilewright
