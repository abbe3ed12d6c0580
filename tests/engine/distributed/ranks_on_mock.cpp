// ranks_on_mock MODEL PLATFORM CARDS RANKS GROUPS [FAILING], under mpiexec: a few requests through the engine, on a
// mock driver with so many cards. Each rank prints its number, its device, the ranks that share it, and how many
// graphs it replayed. The rank FAILING can launch no kernel once it has loaded.

#include <cstdio>
#include <cstring>
#include <string>

#include "backends/open_device.h"
#include "engine/distributed/cluster.h"
#include "engine/engine.h"
#include "support/shared_library.h"
#include "tests/backends/gpu/mock.h"
#include "tests/engine/mock_jit.h"

namespace tilewright::test {
namespace {

constexpr int kToldByTheWatchdog = 3;

int report(const std::exception& error, int status = 1) {
  std::fprintf(stderr, "%s\n", error.what());
  return status;
}

// No kernel writes the tokens that are drawn, and these make them 0.
void clear_memory(const Mock& state) {
  for (const auto& [handle, object] : state.objects) {
    if (object.kind == "memory") std::memset(handle, 0, object.bytes);
  }
}

void describe(Cluster& cluster, const ModelRunner& runner) {
  fmt::print("{} {} {} {}\n", cluster.world().rank(), runner.queue().device->info().name,
             runner.queue().comms->device_sharers, runner.replays());
}

void run(const std::vector<std::string>& arguments) {
  EntryPoint<Mock*()> get_state;
  SharedLibrary(arguments[1] == "cuda" ? "libcuda.so.1" : "libamdhip64.so.6").bind(get_state, "mock_state");
  Mock& state = *get_state.call();
  state.cards = std::stoi(arguments[2]);
  state.is_one_sliced_card = std::getenv("TW_MOCK_SLICES") != nullptr;
  const int64_t groups = std::stoi(arguments[4]);
  const RunOptions options{.random_weights = true};
  Cluster cluster({std::stoi(arguments[3]), groups, groups > 1}, nullptr, options.watchdog_seconds,
                  [](const Error& error) { return report(error, kToldByTheWatchdog); });
  cluster.handshake();
  const auto begin = [&] {
    clear_memory(state);
    if (arguments.size() > 5 && std::stoi(arguments[5]) == cluster.world().rank())
      state.injected["cuLaunchKernel"] = 719;
  };
  {
    Runtime runtime(open_device(cluster.device_name(arguments[1])), std::make_shared<MockJit>(),
                    std::make_shared<ConfigDatabase>());
    ModelFiles files(arguments[0]);
    const ModelConfig config = ModelConfig::read(files);
    const EngineLimits limits{.step_tokens = 8, .sequences = 2, .context = 32};
    if (cluster.world().rank() == 0) {
      Engine engine(runtime, files, config, limits, options, &cluster);
      begin();
      for (const int tokens : {11, 2, 5}) {
        engine.add({.prompt = std::vector<TokenId>(tokens, 1), .max_tokens = tokens, .prompt_logprobs = tokens == 5});
      }
      while (!engine.idle()) engine.step();
      describe(cluster, engine.runner());
    } else {
      ModelRunner runner(runtime, files, config, limits_from_rank_0(cluster), options, &cluster);
      begin();
      serve_driver(runner, cluster);
      describe(cluster, runner);
    }
  }
  if (!state.misuses.empty()) fail(ErrorKind::internal, "the driver was misused: {}", state.misuses.front());
  cluster.finish(0);
}

}  // namespace
}  // namespace tilewright::test

int main(int argc, char** argv) {
  try {
    tilewright::test::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    return tilewright::test::report(error);
  }
}
