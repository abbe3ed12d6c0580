#include <algorithm>
#include <string>
#include <vector>

#include "plan/trial/trial_service.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/strings.h"
#include "tools/cli/command.h"
#include "tools/cli/ranks.h"
#include "tools/cli/report/output.h"
#include "tuner/workers/service.h"

namespace tilewright::cli {
namespace {

std::string command_names() {
  std::vector<std::string_view> names;
  for (const Command& command : all_commands()) names.push_back(command.name);
  return join(names, ", ");
}

void print_overview() {
  print_line("Tuned LLM kernels, compiled at run time for each GPU.\n");
  print_line("Usage: tilewright COMMAND [OPTIONS]\n       tilewright --version\n");
  Table table({{}, {}, {}});
  for (const Command& command : all_commands()) {
    table.add({"", std::string(command.name), std::string(command.summary)});
  }
  table.print();
  print_line("\n`tilewright COMMAND --help` lists a command's options.");
  print_line("Exit status: 0 for success, 1 for a failed check or run, 2 for bad usage or input.");
}

ExitStatus run_command(std::string_view name, const std::vector<std::string>& arguments) {
  const std::vector<Command> commands = all_commands();
  const auto command = std::ranges::find(commands, name, &Command::name);
  if (command == commands.end()) {
    fail(ErrorKind::invalid_input, "unknown command {}; the commands are {}", in_quotes(name), command_names());
  }
  return command->run(*command, arguments);
}

ExitStatus run(const std::vector<std::string>& words) {
  if (words.empty()) fail(ErrorKind::invalid_input, "name a command: {}; see `tilewright --help`", command_names());
  const std::string& first = words.front();
  if (first == tuner::kWorkerFlag) tuner::run_worker();
  if (first == "--version") {
    print_line(fmt::format("tilewright {}", version()));
  } else if (first != "--help" && first != "-h" && first != "help") {
    return run_command(first, {words.begin() + 1, words.end()});
  } else if (words.size() > 1) {
    return run_command(words[1], {"--help"});
  } else {
    print_overview();
  }
  return ExitStatus::success;
}

}  // namespace
}  // namespace tilewright::cli

int main(int argc, char** argv) {
  try {
    tilewright::enable_trials_in_program(argc, argv);
    return static_cast<int>(
        tilewright::cli::run(tilewright::cli::users_arguments({argv + std::min(argc, 1), argv + argc})));
  } catch (const std::exception& error) {
    return static_cast<int>(tilewright::cli::report_error(error));
  }
}
