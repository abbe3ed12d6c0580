#pragma once

#include <string>
#include <vector>

namespace tilewright::cli {

struct InputLine {
  std::string origin;  // like "problems.txt, line 3"
  std::string text;    // trimmed
};

// The lines of a user's file that are not blank; "-" is standard input. Throws `invalid_input` if it cannot be read.
std::vector<InputLine> read_input_lines(const std::string& file);

}  // namespace tilewright::cli
