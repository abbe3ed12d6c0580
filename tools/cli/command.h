#pragma once

#include <exception>
#include <memory>
#include <string_view>

#include "tools/cli/options/options.h"

// A command is a file commands/NAME.cpp that defines `std::unique_ptr<Command> NAME_command()` in this namespace.
namespace tilewright::cli {

// In order of precedence, so std::max combines two.
enum class ExitStatus { success = 0, failure = 1, bad_input = 2 };

class Command {
 public:
  virtual ~Command() = default;

  // One line for --help, such as "Lists devices and compilers".
  virtual std::string_view summary() const = 0;
  // Ties options to the members that `run` reads.
  virtual void declare(Options& options) = 0;
  // What it throws is reported, and ends the program with status_of the error.
  virtual ExitStatus run() = 0;
};

// `bad_input` for an Error of the kind `invalid_input`, and `failure` for anything else.
ExitStatus status_of(const std::exception& error);
// Writes the error to standard error, and returns its status.
ExitStatus report_error(const std::exception& error);

}  // namespace tilewright::cli
