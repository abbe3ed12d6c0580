#pragma once

#include <string>
#include <string_view>

#include "text/jinja/syntax.h"

// The part of Jinja that chat templates use. Errors start with the template's line.
namespace tilewright::jinja {

Block parse(std::string_view source);
std::string render(const Block& program, Variables variables, int64_t max_steps);

}  // namespace tilewright::jinja
