#pragma once

#include <initializer_list>
#include <span>
#include <string_view>

#include "server/http/route.h"
#include "support/json/value.h"

namespace tilewright::server {

using FieldNames = std::span<const std::string_view>;

// An object, within the limits of support/json/text.h.
JsonValue parse_body(const HttpRequest& request);

// Refuses each field of `object` that isn't `known`, unless its value asks for nothing: null, an empty string, list or
// object, or the default of a field that other servers have.
void refuse_other_fields(const JsonValue& object, std::initializer_list<FieldNames> known);

// Whether the field is there as a null, which JsonValue takes for absent.
bool is_explicit_null(const JsonValue& object, std::string_view key);

}  // namespace tilewright::server
