#pragma once

#include <string_view>

// What becomes of the flags in a `vllm serve` or an SGLang launch command, where a command has no such flag of its own.
namespace tilewright::cli {

enum class Takes { nothing, value, values };

struct PastedFlag {
  // Whether a command runs as if the flag were absent, with a notice.
  bool is_harmless(std::string_view value) const;
  // As that, but only where the row names the value. The command's own flag then never sees it.
  bool lists_as_harmless(std::string_view value) const;

  std::string_view names;  // with spaces between them; one that ends in * stands for all that begin so
  Takes takes = Takes::value;
  std::string_view harmless;  // the values that can't change a result, or * for all
  std::string_view reason;    // why any other is refused
};

// The name under which the commands and the table know a flag, which is mostly the same.
std::string_view usual_spelling(std::string_view flag);

// Null for a flag that the table lacks. `--no-X` is harmless if X is a switch of the table.
const PastedFlag* find_pasted_flag(std::string_view flag);

}  // namespace tilewright::cli
