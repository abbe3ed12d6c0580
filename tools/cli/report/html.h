#pragma once

#include <string>
#include <string_view>

namespace tilewright::cli {

// Makes any bytes safe inside an element, or inside an attribute's quotes, of a page in UTF-8.
std::string escape_html(std::string_view text);
// Like <name>text</name>, with the text escaped.
std::string element(std::string_view name, std::string_view text);

}  // namespace tilewright::cli
