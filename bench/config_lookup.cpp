#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <numeric>
#include <random>

#include "plan/ladder.h"
#include "plan/op.h"
#include "plan/registry.h"
#include "support/clock.h"
#include "support/files.h"
#include "support/strings.h"
#include "support/subprocess.h"

// Lookup as a plan does it for one bucket: the search of all three rungs, and then the test of validity, up to the
// first config that passes. All 10,000 entries are of one op, class and architecture, so only their coordinates rule
// them out. They are dense enough to fill each rung, and one lookup after another is for a different problem.
namespace tilewright {
namespace {

constexpr int kEntries = 10000;
constexpr int64_t kQueries = 1000;
constexpr std::string_view kCard = "sm_90a-132cu-80gb";

using Random = std::mt19937;
using LineMaker = std::string (*)(Random&);

int between(Random& random, int min, int max) { return min + static_cast<int>(random() % (max - min + 1)); }
int power(Random& random, int min, int max) { return 1 << between(random, min, max); }

std::string gemm_line(Random& r) {
  return fmt::format("gemm:m={},n={},k={}", power(r, 0, 13), 256 * between(r, 1, 64), 256 * between(r, 1, 64));
}

std::string moe_line(Random& r) {
  return fmt::format("moe:tokens={},experts={},top_k={},hidden={},inter={}", power(r, 0, 13), power(r, 3, 8),
                     power(r, 0, 3), 1024 * between(r, 1, 8), 128 * between(r, 1, 16));
}

// It has the most coordinates.
std::string attention_line(Random& r) {
  const int kv_heads = power(r, 0, 3);
  return fmt::format("attention:heads={0},kv_heads={1},head_dim=128,q_lens={2}x{3},kv_lens={2}x{4},page={5}",
                     kv_heads * between(r, 1, 16), kv_heads, power(r, 0, 5), power(r, 0, 9), power(r, 9, 15),
                     power(r, 0, 6));
}

// The default with some of its parameters changed, so that neighbours differ.
Candidate varied_config(const Problem& problem, const DeviceInfo& card, Random& random) {
  ConfigDatabase empty({}, {});
  const auto candidates = list_candidates(problem, card, empty, {});
  Candidate valid = *std::ranges::find(candidates, "", &Candidate::skip_reason);
  for (const ParameterSpec& spec : valid.kernel->parameters()) {
    Params params = valid.config.params;
    params.find(spec.name)->second = spec.values[random() % spec.values.size()];
    if (!why_invalid(*valid.kernel, problem, params, card)) valid.config.params = params;
  }
  return valid;
}

std::string entry_for(const Problem& problem, const Candidate& candidate) {
  std::vector<std::string> params;
  for (const auto& [name, value] : candidate.config.params) params.push_back(fmt::format(R"("{}": {})", name, value));
  return fmt::format(R"({{"problem": "{}", "kernel": "{}", "revision": {}, "params": {{{}}}, "time_us": 1.5}})",
                     problem.line(), candidate.config.kernel, candidate.kernel->revision(), join(params, ", "));
}

// Half of the entries are the card's own, and the rest are spread over other cards of its architecture.
class Workload {
 public:
  Workload(LineMaker make_line, int other_cards) {
    Random random;  // NOLINT(cert-msc32-c, cert-msc51-cpp): every run must have the same database
    std::map<std::string, std::vector<std::string>> entries;
    for (int i = 0; i < kEntries; ++i) {
      const Problem problem = parse_problem(make_line(random));
      const std::string key = i % 2 == 0 ? card.key : gpu_key("sm_90a", 1 + i / 2 % other_cards, card.memory_bytes);
      entries[key].push_back(entry_for(problem, varied_config(problem, card, random)));
      // Every other query was tuned on the card.
      if (i < kQueries) queries.push_back(problem);
    }
    for (const auto& [key, lines] : entries) {
      write_file_atomically(config_path(folder.path(), key, queries.front().op()),
                            fmt::format(R"({{"format": 1, "entries": [{}]}})", join(lines, ",\n")));
    }
  }

  DeviceInfo card = describe_gpu(kCard);
  ScratchFolder folder;
  std::vector<Problem> queries;
};

double microseconds_of(const std::function<void()>& action) {
  const double start = steady_seconds();
  action();
  return 1e6 * (steady_seconds() - start);
}

// Each query's best of a few rounds, so that an interrupt doesn't pass for a slow query.
std::vector<double> query_times(const std::function<void(size_t)>& look_up) {
  constexpr size_t kRounds = 3;
  std::vector<double> best(kQueries, std::numeric_limits<double>::infinity());
  for (size_t i = 0; i < kRounds * kQueries; ++i) {
    best[i % kQueries] = std::min(best[i % kQueries], microseconds_of([&] { look_up(i); }));
  }
  return best;
}

void config_lookup(benchmark::State& state, LineMaker make_line) {
  const Workload workload(make_line, static_cast<int>(state.range(0)));
  ConfigDatabase database(workload.folder.path(), {});
  const auto look_up = [&](size_t query, bool every_rung = false) {
    Rung rung = Rung::requested;
    offer_candidates(workload.queries[query % kQueries], workload.card, database, {}, [&](const Candidate& candidate) {
      rung = candidate.rung;
      return !every_rung && candidate.skip_reason.empty();
    });
    return rung;
  };
  state.counters["first_ms"] = microseconds_of([&] { look_up(0); }) / 1000;  // which reads the files
  if (look_up(0) != Rung::exact) state.SkipWithError("a tuned problem has no exact entry");
  state.counters["slowest_us"] = std::ranges::max(query_times([&](size_t query) { look_up(query); }));
  const std::vector<double> to_the_end = query_times([&](size_t query) { look_up(query, true); });
  state.counters["every_rung_us"] = std::reduce(to_the_end.begin(), to_the_end.end()) / kQueries;

  size_t query = 0;
  for ([[maybe_unused]] auto iteration : state) benchmark::DoNotOptimize(look_up(query++));
}

void with_cards(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgName("other_cards")->Arg(1)->Arg(100)->Iterations(10 * kQueries)->Unit(benchmark::kMicrosecond);
}

BENCHMARK_CAPTURE(config_lookup, gemm, gemm_line)->Apply(with_cards);
BENCHMARK_CAPTURE(config_lookup, moe, moe_line)->Apply(with_cards);
BENCHMARK_CAPTURE(config_lookup, attention, attention_line)->Apply(with_cards);

}  // namespace
}  // namespace tilewright
