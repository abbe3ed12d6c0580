#include "tools/cli/parser.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "core/error.h"
#include "core/strings.h"
#include "tools/cli/output.h"

namespace tilewright::cli {
namespace {

bool is_named(const Option& option) { return option.name.starts_with('-'); }

std::string usage_of(const Option& option) {
  if (is_named(option)) return option.value_name.empty() ? option.name : option.name + " " + option.value_name;
  return option.name + (option.kind == Option::Kind::repeated ? "..." : "");
}

void print_help(const Command& command, std::string_view name, const Options& options) {
  std::string usage = fmt::format("Usage: tilewright {}", name);
  Table table({{}, {}, {}});
  for (const Option& option : options.all()) {
    if (option.required || !is_named(option)) {
      usage += option.required ? " " + usage_of(option) : " [" + usage_of(option) + "]";
    }
    table.add({"", usage_of(option), option.help});
  }
  table.add({"", "-h, --help", "Print this help"});
  print_line(fmt::format("{}.\n\n{} [OPTIONS]\n", command.summary(), usage));
  table.print();
  if (!options.examples().empty()) print_line("\nExamples:");
  for (const std::string& example : options.examples()) print_line(fmt::format("  tilewright {} {}", name, example));
}

void add_to(CLI::App& app, const Option& option) {
  if (option.kind == Option::Kind::flag) {
    app.add_flag_callback(option.name, [&option] { option.assign(""); })->disable_flag_override();
    return;
  }
  const CLI::callback_t assign = [&option](const CLI::results_t& values) {
    if (option.kind == Option::Kind::single && values.size() > 1) {
      fail(ErrorKind::invalid_input, "{} is given more than once", option.name);
    }
    std::ranges::for_each(values, option.assign);
    return true;
  };
  CLI::Option* added = app.add_option(option.name, assign)->required(option.required)->type_name("value");
  // A flag is repeated for each of its values, so that it can't swallow the arguments after it.
  if (is_named(option)) {
    added->take_all();
  } else if (option.kind == Option::Kind::repeated) {
    added->expected(1, -1)->allow_extra_args()->take_all();
  }
}

}  // namespace

bool parse_arguments(Command& command, std::string_view name, std::vector<std::string> arguments) {
  Options options;
  command.declare(options);
  CLI::App app;
  for (const Option& option : options.all()) add_to(app, option);
  // CLI11 takes them from the back.
  std::ranges::reverse(arguments);
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    print_help(command, name, options);
    return false;
  } catch (const CLI::ParseError& error) {
    fail(ErrorKind::invalid_input, "{}; see `tilewright {} --help`", printable(error.what()), name);
  }
  return true;
}

}  // namespace tilewright::cli
