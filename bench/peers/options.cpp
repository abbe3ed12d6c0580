#include "bench/peers/options.h"

#include <CLI/CLI.hpp>
#include <cstdio>

#include "bench/peers/suite.h"
#include "support/error.h"
#include "support/strings.h"

namespace tilewright::peers {
namespace {

void add_flags(CLI::App& app, Options& options) {
  const CLI::Range up_to_a_day(1, 24 * 60 * 60);
  app.name("tilewright_peers");
  app.set_help_flag();  // Google Benchmark takes --help, and calls print_usage
  app.description(
      "Times Tilewright's kernels beside the peers that are installed, and writes peers.json, peers.md and peers.svg.");
  app.footer("Google Benchmark's own flags work too, such as --benchmark_list_tests.");
  app.add_option("PROBLEMS", options.problems,
                 fmt::format("Problem lines, files of them, or these lists: {}.\n"
                             "The default is rehearsal on cpu, and all the others on a GPU",
                             join(list_names(), ", ")));
  app.add_option("--contenders", options.contenders, "Only these, such as selected,hopper,cublaslt")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--without", options.without, "All but these")->delimiter(',')->allow_extra_args(false);
  app.option_defaults()->take_last();
  app.add_option("--device", options.device, "cuda:N, hip:N or cpu; the default is the first GPU");
  app.add_option("--out", options.out, "The folder for the results")->capture_default_str();
  app.add_option_function<int>(
         "--seconds", [&options](int value) { options.seconds = std::chrono::seconds(value); },
         "Start no problem after this long")
      ->check(up_to_a_day);
  app.add_option_function<int>(
         "--patience", [&options](int value) { options.patience = std::chrono::seconds(value); },
         "Seconds of silence after which an implementation has hung")
      ->check(up_to_a_day)
      ->default_str("60");
  app.add_option("--serve", options.serve)->group("");
}

}  // namespace

Options parse_options(int count, char** arguments) {
  Options options;
  CLI::App app;
  add_flags(app, options);
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    fail(ErrorKind::invalid_input, "{}; see --help", printable(error.what()));
  }
  return options;
}

void print_usage() {
  Options options;
  CLI::App app;
  add_flags(app, options);
  std::fputs(app.help().c_str(), stdout);
}

}  // namespace tilewright::peers
