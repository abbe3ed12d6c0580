#include "bench/peers/options.h"

#include <cstdio>

#include "bench/peers/suite.h"
#include "support/error.h"
#include "support/strings.h"

namespace tilewright::peers {
namespace {

constexpr const char* kUsage = R"(Usage: tilewright_peers [OPTION]... [PROBLEMS]...

Times Tilewright's kernels beside the peers that are installed, and writes peers.json, peers.md and peers.svg.
PROBLEMS are problem lines, files of them, or these lists: {}.
The default is rehearsal on cpu, and all the others on a GPU.

  --device D        cuda:N, hip:N or cpu; the default is the first GPU
  --out FOLDER      where the results go (peer-results)
  --contenders A,B  only these, such as selected,hopper,cublaslt
  --without A,B     all but these
  --seconds N       start no problem after this long
  --patience N      seconds of silence after which a contender has hung (60)

Google Benchmark's own flags work too, such as --benchmark_list_tests.
)";

std::chrono::seconds parse_seconds(std::string_view flag, std::string_view value) {
  constexpr int64_t kDay = 24 * 60 * 60;
  const auto seconds = parse_integer(value);
  if (!seconds || *seconds < 1 || *seconds > kDay) {
    fail(ErrorKind::invalid_input, "{} is {}; expected a whole number from 1 to {}", flag, in_quotes(value), kDay);
  }
  return std::chrono::seconds(*seconds);
}

}  // namespace

Options parse_options(std::span<char*> arguments) {
  Options options;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    const size_t equals = argument.find('=');
    const std::string_view flag = argument.substr(0, equals);
    const auto value = [&]() -> std::string_view {
      if (equals != std::string_view::npos) return argument.substr(equals + 1);
      if (++i == arguments.size()) fail(ErrorKind::invalid_input, "{} needs a value", flag);
      return arguments[i];
    };
    if (!argument.starts_with('-')) {
      options.problems.emplace_back(argument);
    } else if (flag == "--device") {
      options.device = value();
    } else if (flag == "--out") {
      options.out = value();
    } else if (flag == "--contenders") {
      for (const std::string_view name : split(value(), ',')) options.contenders.emplace_back(name);
    } else if (flag == "--without") {
      for (const std::string_view name : split(value(), ',')) options.without.emplace_back(name);
    } else if (flag == "--seconds") {
      options.seconds = parse_seconds(flag, value());
    } else if (flag == "--patience") {
      options.patience = parse_seconds(flag, value());
    } else if (flag == "--serve") {
      options.serve = value();
    } else {
      fail(ErrorKind::invalid_input, "unknown option {}; see --help", in_quotes(argument));
    }
  }
  return options;
}

void print_usage() { std::fputs(fmt::format(kUsage, join(list_names(), ", ")).c_str(), stdout); }

}  // namespace tilewright::peers
