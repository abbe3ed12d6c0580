#pragma once

#include <bitset>
#include <string_view>

#include "text/grammar/schema.h"

// Which of JSON Schema's keywords can be enforced, and beside which others.
namespace tilewright::grammar {

enum Type { kNull, kBoolean, kInteger, kNumber, kString, kArray, kObject, kTypeCount };
// Where it has kNumber, it has kInteger too.
using Types = std::bitset<kTypeCount>;

// Refuses, by name, each keyword of this one object that would not be enforced.
void check_keywords(const Schema& schema, bool is_root);

// Those that `type` names. Without it, those that the other keywords are about, or else all.
Types types_of(const Schema& schema);
Type type_of(const jinja::Value& value);

// A pattern whose every match has this `format`. Refuses a format that it doesn't know.
std::string_view pattern_of_format(const Schema& format);

}  // namespace tilewright::grammar
