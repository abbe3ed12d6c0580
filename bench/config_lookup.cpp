#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include "configs/database.h"
#include "core/strings.h"
#include "ops/op.h"
#include "ops/registry.h"

namespace tilewright {
namespace {

// The worst case for a database of this size: every entry is for one device, and in the class that is looked up.
void config_lookup(benchmark::State& state) {
  std::vector<std::string> entries;
  entries.reserve(state.range(0));
  for (int64_t i = 0; i < state.range(0); ++i) {
    entries.push_back(fmt::format(R"({{"problem": "gemm:m={},n={},k={}", "kernel": "gemm_matrix", "params": {{}}}})",
                                  1 << i % 10, 256 * (1 + i / 10 % 40), 256 * (1 + i / 400)));
  }
  const std::string text = fmt::format(R"({{"format": 1, "entries": [{}]}})", join(entries, ","));
  const std::vector<EmbeddedFile> files{{"tuned_configs/sm_90a-132cu-80gb/gemm.json", text}};
  ConfigDatabase database({}, files);

  const DeviceInfo card = describe_gpu("sm_90a");
  const KeyReader read_key = [&](const std::string& line) {
    return op_named("gemm").lookup_key(parse_problem(line), card.target);
  };
  const LookupKey key = *read_key("gemm:m=7,n=2112,k=7168");
  if (database.lookup(card.key, "gemm", key, read_key).empty()) state.SkipWithError("nothing was found");
  for ([[maybe_unused]] auto iteration : state)
    benchmark::DoNotOptimize(database.lookup(card.key, "gemm", key, read_key));
}
BENCHMARK(config_lookup)->Arg(10000)->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace tilewright
