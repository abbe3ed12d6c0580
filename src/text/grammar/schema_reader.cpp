#include "text/grammar/schema_reader.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "support/field_error.h"
#include "text/grammar/one_of.h"

namespace tilewright::grammar {
namespace {

constexpr ErrorKind kUnsupported = ErrorKind::unsupported;

// Gives a place to the errors that have none.
auto at(const Schema& place, const auto& work) {
  try {
    return work();
  } catch (const FieldError&) {
    throw;
  } catch (const Error& error) {
    place.refuse(error.what(), error.kind());
  }
}

std::string quoted(const std::string& name) { return Schema(name, "").json(); }

// An integer beyond int64 was rounded when it was read.
std::string exact_json(const Schema& scalar) {
  const double* real = scalar.value().get<double>();
  if (real != nullptr && std::abs(*real) >= 0x1p63)
    scalar.refuse("expected a number within int64's range", kUnsupported);
  return scalar.json();
}

bool limit(NumberRange& range, const Schema& bound, NumberRange::Side side, bool is_exclusive) {
  if (!bound) return false;
  if (const auto* integer = bound.value().get<int64_t>()) {
    range.limit(side, *integer, is_exclusive);
  } else if (const auto* real = bound.value().get<double>()) {
    range.limit(side, *real, is_exclusive);
  } else {
    bound.refuse("expected a number");
  }
  return true;
}

bool is_false(const Schema& schema) { return schema.value().is<bool>() && !schema.value().truth(); }

}  // namespace

ChoiceId SchemaReader::read(const Schema& root) {
  if (const auto* dict = root.value().get<jinja::Dict>()) {
    if (dict->extent.depth > kMaxSchemaDepth) {
      root.refuse(fmt::format("it nests past the limit of {} levels", kMaxSchemaDepth), kUnsupported);
    }
    bytes_ += root.json().size();
  }
  if (bytes_ > kMaxSchemaBytes) {
    root.refuse(fmt::format("the request's schemas are past the limit of {} bytes", kMaxSchemaBytes), kUnsupported);
  }
  choices_.clear();
  const ChoiceId whole = choice_for(root);
  for (; !unfilled_.empty(); unfilled_.pop_front()) {
    const auto& next = unfilled_.front();
    at(next.second, [&] { fill(next.first, next.second, root); });
  }
  return whole;
}

void SchemaReader::count_subschema(const Schema& schema) {
  if (++subschemas_ <= kMaxSubschemas) return;
  schema.refuse(fmt::format("the request is past the limit of {} subschemas", kMaxSubschemas), kUnsupported);
}

ChoiceId SchemaReader::choice_for(const Schema& schema) {
  const auto* dict = schema.value().get<jinja::Dict>();
  if (const auto found = choices_.find(dict); found != choices_.end()) return found->second;
  count_subschema(schema);
  if (is_false(schema)) return builder_.add_choice();
  if (!schema || schema.value().is<bool>()) return builder_.any_value();
  if (dict == nullptr) schema.refuse("expected a schema, which is an object, true or false");
  unfilled_.emplace_back(builder_.add_choice(), schema);
  return choices_[dict] = unfilled_.back().first;
}

void SchemaReader::fill(ChoiceId choice, const Schema& schema, const Schema& root) {
  check_keywords(schema, schema.value().get<jinja::Dict>() == root.value().get<jinja::Dict>());
  if (const Schema reference = schema["$ref"]) return builder_.include(choice, choice_for(root.follow(reference)));
  if (schema["enum"] || schema["const"]) return add_listed(choice, schema);
  for (const std::string_view key : {"anyOf", "oneOf", "allOf"}) {
    const Schema list = schema[key];
    if (!list) continue;
    const std::vector<Schema> parts = list.items();
    if (parts.empty()) list.refuse("expected at least one schema");
    if (key == "allOf" && parts.size() > 1)
      list.refuse("this server can enforce allOf with one schema only", kUnsupported);
    for (const Schema& part : parts) builder_.include(choice, choice_for(part));
    if (key == "oneOf") check_alternatives_exclude_each_other(list, root, builder_.budget());
    return;
  }
  add_types(choice, schema);
}

void SchemaReader::add_listed(ChoiceId choice, const Schema& schema) {
  const Types types = types_of(schema);
  const Schema only = schema["const"];
  const std::string only_json = only ? only.json() : "";
  std::vector<std::string> scalars;
  for (const Schema& value : schema["enum"] ? schema["enum"].items() : std::vector{only}) {
    const Type type = type_of(value.value());
    if (!types[type] || (only && value.json() != only_json)) continue;
    if (type == kArray || type == kObject) {
      builder_.add_option(choice, constant(value));
    } else {
      scalars.push_back(exact_json(value));
    }
  }
  builder_.add_option(choice, builder_.one_of(scalars));
}

RuleId SchemaReader::constant(const Schema& value) {
  count_subschema(value);
  std::vector<Member> members;
  const auto add = [&](const Schema& member, RuleId key) {
    members.push_back({.value = builder_.choice_of(constant(member)), .key = key, .is_required = true});
  };
  if (value.value().is<jinja::List>()) {
    for (const Schema& item : value.items()) add(item, kNone);
    return builder_.array(members, {.first = static_cast<int32_t>(members.size())});
  }
  if (!value.value().is<jinja::Dict>()) return builder_.one_of({exact_json(value)});
  for (const std::string& key : value.keys()) add(value[key], builder_.one_of({quoted(key)}));
  return builder_.object(members);
}

void SchemaReader::add_types(ChoiceId choice, const Schema& schema) {
  const Types types = types_of(schema);
  if (types[kNull]) builder_.add_option(choice, builder_.one_of({"null"}));
  if (types[kBoolean]) builder_.add_option(choice, builder_.one_of({"true", "false"}));
  if (types[kInteger]) builder_.add_option(choice, number(schema, !types[kNumber]));
  if (types[kString]) builder_.add_option(choice, string(schema));
  if (types[kArray]) builder_.add_option(choice, array(schema));
  if (types[kObject]) builder_.add_option(choice, object(schema));
}

RuleId SchemaReader::number(const Schema& schema, bool is_integer) {
  using Side = NumberRange::Side;
  NumberRange range{.step = is_integer ? kOne : 1};
  const Schema multiple = schema["multipleOf"];
  if (multiple) {
    // Validators divide by any other in floating point, and then disagree.
    const auto* whole = multiple.value().get<int64_t>();
    if (whole == nullptr || *whole < 1)
      multiple.refuse("this server can enforce only an integer above 0", kUnsupported);
    range.step = kOne * *whole;
  }
  bool is_limited = limit(range, schema["minimum"], Side::lower, false);
  is_limited |= limit(range, schema["maximum"], Side::upper, false);
  is_limited |= limit(range, schema["exclusiveMinimum"], Side::lower, true);
  is_limited |= limit(range, schema["exclusiveMaximum"], Side::upper, true);
  return is_limited || multiple ? builder_.number(range) : builder_.any_number(is_integer);
}

RuleId SchemaReader::string(const Schema& schema) {
  const Interval length{schema["minLength"].count_or(0), schema["maxLength"].count_or(kUnlimited)};
  if (const Schema format = schema["format"]) return builder_.string_matching(pattern_of_format(format), length);
  const Schema pattern = schema["pattern"];
  return pattern ? at(pattern, [&] { return builder_.string_matching(pattern.text(), length); })
                 : builder_.string(length);
}

RuleId SchemaReader::array(const Schema& schema) {
  const Schema rest = schema["items"];
  if (rest.value().is<jinja::List>()) rest.refuse("expected one schema; a list of them goes in prefixItems");
  std::vector<Member> items;
  for (const Schema& item : schema["prefixItems"].items()) items.push_back({choice_for(item)});
  items.push_back({.value = choice_for(rest), .repeats = true});
  return builder_.array(items, {schema["minItems"].count_or(0), schema["maxItems"].count_or(kUnlimited)});
}

RuleId SchemaReader::object(const Schema& schema) {
  const Schema listed = schema["properties"], others = schema["additionalProperties"];
  std::vector<std::string> names = listed.keys();
  std::set<std::string> required;
  for (const Schema& name : schema["required"].items()) {
    if (required.insert(name.text()).second && !listed[name.text()]) names.push_back(name.text());
  }
  std::vector<Member> members;
  std::vector<std::string> keys;
  for (const std::string& name : names) {
    if (!listed[name]) count_subschema(schema["required"]);
    members.push_back({.value = choice_for(listed[name] ? listed[name] : others),
                       .key = builder_.one_of({keys.emplace_back(quoted(name))}),
                       .is_required = required.contains(name)});
  }
  // Whoever lists properties and says nothing of others seldom wants a model to make some up.
  if (others ? !is_false(others) : !listed) {
    members.push_back({.value = choice_for(others), .key = builder_.string_other_than(keys), .repeats = true});
  }
  return builder_.object(members);
}

}  // namespace tilewright::grammar
