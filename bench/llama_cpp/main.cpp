// The body of bench/llama_cpp/run, which explains the options.
//   tilewright_beside_llama_cpp MODEL PLUGIN CONVERTED [OPTION]...
//   tilewright_beside_llama_cpp --fetch MODEL    prints the folder that llama.cpp's converter is to read
//   tilewright_beside_llama_cpp --to-q4_0 PLUGIN FROM TO    runs llama.cpp's quantiser
#include <cstdio>

#include "bench/llama_cpp/comparison.h"
#include "engine/weights/checkpoint.h"
#include "support/error.h"
#include "support/strings.h"

namespace tilewright::beside {
namespace {

using Arguments = std::vector<std::string>;

void fetch(const std::string& model) {
  ModelFiles files(model);
  const Checkpoint weights(files);
  for (const char* file : {"config.json", "tokenizer.json", "tokenizer_config.json"}) files.require(file);
  fmt::print("{}\n", files.folder().string());
}

void quantize_to_q4_0(const std::string& plugin, const std::string& from, const std::string& to) {
  EntryPoint<QuantizeToQ4> quantize;
  SharedLibrary(plugin).bind(quantize, kQuantizeToQ4);
  quantize.call(from.c_str(), to.c_str());
}

Options parse_options(const Arguments& arguments) {
  constexpr int64_t kMaxPairs = 100;
  if (arguments.size() < 3) fail(ErrorKind::invalid_input, "run this program through bench/llama_cpp/run");
  Options options{arguments[0], arguments[1], arguments[2]};
  std::string quantization;
  std::optional<std::string> only;
  for (size_t i = 3; i < arguments.size(); ++i) {
    const std::string& flag = arguments[i];
    const auto value = [&] { return ++i < arguments.size() ? arguments[i] : ""; };
    if (flag == "--cpu-time") {
      options.cpu_time = true;
    } else if (flag == "--pairs") {
      const int64_t pairs = parse_integer(value()).value_or(0);
      if (pairs < 1 || pairs > kMaxPairs) fail(ErrorKind::invalid_input, "--pairs takes 1 to {}", kMaxPairs);
      options.pairs = static_cast<int>(pairs);
    } else if (flag == "--only") {
      only = value();
    } else if (flag == "--quantization") {
      quantization = value();
      if (quantization.empty()) fail(ErrorKind::invalid_input, "--quantization needs a value");
    } else {
      fail(ErrorKind::invalid_input, "unknown argument {}", in_quotes(flag));
    }
  }
  options.matchup = matchup_for(quantization);
  std::vector<Workload>& workloads = options.matchup.workloads;
  std::erase_if(workloads, [&](const Workload& workload) { return only && workload.name != *only; });
  if (workloads.empty()) fail(ErrorKind::invalid_input, "there is no workload {}", in_quotes(*only));
  return options;
}

bool meets_targets(const Options& options) {
  Comparison comparison(options);
  bool met = comparison.check_memory();
  // Timing two different computations would show nothing.
  if (!comparison.check_logits()) return false;
  for (const Workload& workload : options.matchup.workloads) met = comparison.check_speed(workload) && met;
  return met;
}

int run(const Arguments& arguments) {
  if (arguments.size() == 2 && arguments[0] == "--fetch") {
    fetch(arguments[1]);
    return 0;
  }
  if (arguments.size() == 4 && arguments[0] == "--to-q4_0") {
    quantize_to_q4_0(arguments[1], arguments[2], arguments[3]);
    return 0;
  }
  return meets_targets(parse_options(arguments)) ? 0 : 1;
}

}  // namespace
}  // namespace tilewright::beside

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    return tilewright::beside::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 2;
  }
}
