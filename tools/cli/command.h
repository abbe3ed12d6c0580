#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright::cli {

// In order of precedence, so std::max combines two.
enum class ExitStatus { success = 0, failure = 1, bad_input = 2 };

struct Command {
  std::string_view name, summary;
  // Parses what follows the name, and runs the command or prints its help. Throws `invalid_input` for bad usage.
  ExitStatus (*run)(const Command& self, const std::vector<std::string>& arguments);
};

std::vector<Command> all_commands();

// `bad_input` for an Error of the kind `invalid_input`, and `failure` for anything else.
ExitStatus status_of(const std::exception& error);
// Writes the error to standard error, and returns its status.
ExitStatus report_error(const std::exception& error);

}  // namespace tilewright::cli
