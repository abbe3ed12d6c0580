#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/cli/command.h"

namespace tilewright::cli {

// Sets the command's members from what follows its name. Returns false if that asked for help, which has been printed.
// Throws `invalid_input`.
bool parse_arguments(Command& command, std::string_view name, std::vector<std::string> arguments);

}  // namespace tilewright::cli
