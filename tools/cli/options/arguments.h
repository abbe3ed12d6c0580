#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

namespace tilewright::cli {

struct SortedArguments {
  std::vector<std::string> own;      // in a form that CLI11 parses
  std::vector<std::string> ignored;  // the names of the flags that change nothing
};

// Reads a command line as vLLM does, with its underscores, short names and dotted keys of JSON. With `takes_pasted`,
// flag_table.h answers for the flags that `trial` lacks. Throws `invalid_input`, with every flag that is refused.
// Values are tried on `trial`, so its settings are of no use afterwards.
SortedArguments sort_arguments(const std::vector<std::string>& words, CLI::App& trial, bool takes_pasted);

}  // namespace tilewright::cli
