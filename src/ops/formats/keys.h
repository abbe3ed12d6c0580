#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "core/problem.h"
#include "templates/formats/format.h"

// Between a format of weights and the keys of a problem line.
namespace tilewright::formats {

// `weights`, `group` and `zeros`. The first is `auto` by default: 16-bit, or block FP8, as `dtype` says.
std::vector<KeySpec> weight_keys();

// What those keys name, if `weights` is not `auto`.
tw::Format named_format(const Problem& problem);
// The inverse. It is empty for 16-bit weights and block FP8.
Problem::Settings settings_of(const tw::Format& format);

// Refuses a `group` or `zeros` that doesn't apply, and a key among `depths` that is not whole groups.
void validate_groups(const Problem& problem, std::initializer_list<std::string_view> depths);

}  // namespace tilewright::formats
