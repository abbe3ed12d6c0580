#include "tools/cli/options/parser.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "support/error.h"
#include "support/strings.h"
#include "tools/cli/report/output.h"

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
    const std::string aliases = option.aliases.empty() ? "" : "; also " + join(option.aliases, ", ");
    if (!option.hidden) table.add({"", usage_of(option), option.help + aliases});
  }
  table.add({"", "-h, --help", "Print this help"});
  print_line(fmt::format("{}.\n\n{} [OPTIONS]\n", command.summary(), usage));
  table.print();
  if (!options.examples().empty()) print_line("\nExamples:");
  for (const std::string& example : options.examples()) print_line(fmt::format("  tilewright {} {}", name, example));
}

// Underscores count as hyphens, as they do in vLLM.
const Option* option_spelled(std::string spelling, const Options& options) {
  std::ranges::replace(spelling, '_', '-');
  const auto found = std::ranges::find_if(options.all(), [&](const Option& option) {
    return is_named(option) && (option.name == spelling || std::ranges::count(option.aliases, spelling) != 0);
  });
  return found == options.all().end() ? nullptr : &*found;
}

// CLI11 has no place for an alias like -tp, so each flag gets its own name first. Values are left as they are.
void resolve_aliases(std::vector<std::string>& arguments, const Options& options) {
  for (size_t i = 0; i < arguments.size() && arguments[i] != "--"; ++i) {
    const size_t equals = arguments[i].find('=');
    const Option* option = option_spelled(arguments[i].substr(0, equals), options);
    if (option == nullptr) continue;
    arguments[i].replace(0, equals, option->name);
    if (option->kind != Option::Kind::flag && equals == std::string::npos) ++i;
  }
}

void add_to(CLI::App& app, const Option& option) {
  if (option.kind == Option::Kind::flag) {
    app.add_flag_callback(option.name, [&option] { option.assign(""); })->disable_flag_override();
    return;
  }
  const CLI::callback_t assign = [&option](const CLI::results_t& values) {
    if (option.kind == Option::Kind::single && values.size() > 1) {
      fail(ErrorKind::invalid_input, "{} is given more than once{}", option.name,
           option.aliases.empty() ? "" : "; it is also spelled " + join(option.aliases, ", "));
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
  resolve_aliases(arguments, options);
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
