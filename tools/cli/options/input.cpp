#include "tools/cli/options/input.h"

#include "support/error.h"
#include "support/files.h"
#include "support/strings.h"

namespace tilewright::cli {

std::vector<InputLine> read_input_lines(const std::string& file) {
  std::string text;
  try {
    text = read_text_file(file == "-" ? "/dev/stdin" : file);
  } catch (const Error& error) {
    fail(ErrorKind::invalid_input, "{}", error.what());
  }
  // Old Mac programs end a line with a carriage return alone.
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\r' && text[at + 1] != '\n') text[at] = '\n';
  }
  std::vector<InputLine> lines;
  int64_t number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    if (trim(line).empty()) continue;
    lines.push_back({fmt::format("{}, line {}", printable(file), number), std::string(trim(line))});
  }
  return lines;
}

}  // namespace tilewright::cli
