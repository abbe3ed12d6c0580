#include "tools/cli/report/html.h"

#include <fmt/core.h>

#include "text/unicode.h"

namespace tilewright::cli {

std::string escape_html(std::string_view text) {
  std::string escaped;
  while (!text.empty()) {
    const std::string_view valid = text.substr(0, text::find_invalid_utf8(text).value_or(text.size()));
    for (const char character : valid) {
      const bool is_markup = std::string_view("&<>\"'").find(character) != std::string_view::npos;
      escaped += is_markup ? fmt::format("&#{};", static_cast<int>(character)) : std::string(1, character);
    }
    text.remove_prefix(valid.size());
    if (text.empty()) break;
    // A folder's name may be in any encoding.
    escaped += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    text.remove_prefix(1);
  }
  return escaped;
}

std::string element(std::string_view name, std::string_view text) {
  return fmt::format("<{0}>{1}</{0}>", name, escape_html(text));
}

}  // namespace tilewright::cli
