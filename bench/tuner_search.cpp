// The tuner's search against an exhaustive one, and tuned configs against their neighbours'. See docs/status.md.
#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <map>

#include "plan/op.h"
#include "plan/registry.h"
#include "support/subprocess.h"
#include "tuner/local_trials.h"
#include "tuner/search.h"

namespace tilewright::tuner {
namespace {

// Counts the time that measuring takes: warming up and timing, but neither making inputs nor verifying.
class MeteredTrials final : public Trials {
 public:
  MeteredTrials(Runtime& runtime, Workload& workload, const Problem& problem) : trials_(runtime, workload, problem) {}

  double sample_us(const Config& config) override {
    const double start = steady_seconds();
    const double time_us = trials_.sample_us(config);
    seconds_ += steady_seconds() - start;
    return time_us;
  }
  Verdict verify(const Config& config) override { return trials_.verify(config); }
  double seconds() const { return seconds_; }

 private:
  LocalTrials trials_;
  double seconds_ = 0;
};

// Round after round over all of them, so that a machine that drifts favours none. Fastest median first.
std::vector<Config> rank(Trials& trials, const std::vector<Config>& configs, int warm_ups, int rounds) {
  std::vector<std::vector<double>> times(configs.size());
  for (int round = -warm_ups; round < rounds; ++round) {
    for (size_t i = 0; i < configs.size(); ++i) {
      const double time_us = trials.sample_us(configs[i]);
      if (round >= 0) times[i].push_back(time_us);
    }
  }
  std::multimap<double, Config> by_time;
  for (size_t i = 0; i < configs.size(); ++i) by_time.emplace(estimate(times[i]).median, configs[i]);
  std::vector<Config> ranked;
  ranked.reserve(configs.size());
  for (const auto& [time_us, config] : by_time) ranked.push_back(config);
  return ranked;
}

// As frugal as one can be that is to find the best within a few percent: five samples each, and a run-off.
Config search_exhaustively(Trials& trials, const std::vector<Config>& configs) {
  constexpr size_t kRunOff = 8;
  std::vector<Config> best = rank(trials, configs, 1, 5);
  best.resize(std::min(best.size(), kRunOff));
  return rank(trials, best, 0, kMinSamples).front();
}

struct Bench {
  Runtime runtime{"cpu"};
  Workload workload{runtime.device()};

  struct Tuned {
    SearchResult result;
    double measuring_seconds;
  };

  // With no seeds and no limit on time.
  Tuned tune(const Problem& problem) {
    constexpr double kNever = std::numeric_limits<double>::infinity();
    const SearchSpace space(op_of(problem).kernels(), problem, runtime.info());
    MeteredTrials trials(runtime, workload, problem);
    SearchResult result = search(space, trials, space.defaults().front(), Starts(space, {}),
                                 {.share_ends = kNever, .budget_ends = kNever});
    return {std::move(result), trials.seconds()};
  }

  // Measured afresh, in interleaved pairs.
  Estimate time_ratio(const Problem& problem, const Config& subject, const Config& baseline) {
    constexpr int kPairs = 101;
    LocalTrials trials(runtime, workload, problem);
    PairedTimes times([&] { return trials.sample_us(subject); }, [&] { return trials.sample_us(baseline); });
    while (times.pairs() < kPairs) times.add_pair();
    return times.ratio();
  }
};

void tuner_against_exhaustive(benchmark::State& state, const char* line) {
  Bench bench;
  const Problem problem = parse_problem(line);
  const SearchSpace space(op_of(problem).kernels(), problem, bench.runtime.info());
  const std::vector<Config> all = space.spread(*space.kernel_of(space.defaults().front()), kLargestSize);
  for ([[maybe_unused]] auto iteration : state) {
    MeteredTrials trials(bench.runtime, bench.workload, problem);
    const Config best = search_exhaustively(trials, all);
    const auto [tuned, measuring_seconds] = bench.tune(problem);
    const Estimate ratio = bench.time_ratio(problem, tuned.config.value(), best);
    state.counters["configs"] = all.size();
    state.counters["tried"] = tuned.candidates;
    state.counters["default_over_best"] = bench.time_ratio(problem, space.defaults().front(), best).median;
    state.counters["winner_over_best"] = ratio.median;
    state.counters["measuring_share"] = measuring_seconds / trials.seconds();
    state.SetLabel(fmt::format("[{:.3f}, {:.3f}] {}", ratio.low, ratio.high, line));
  }
}

#define TW_AGAINST_EXHAUSTIVE(name, line) \
  BENCHMARK_CAPTURE(tuner_against_exhaustive, name, line)->Iterations(1)->Unit(benchmark::kSecond)
TW_AGAINST_EXHAUSTIVE(gemm_fp8_1, "gemm:m=1,n=2112,k=7168");
TW_AGAINST_EXHAUSTIVE(gemm_fp8_32, "gemm:m=32,n=2048,k=2048");
TW_AGAINST_EXHAUSTIVE(gemm_bf16_16, "gemm:m=16,n=1536,k=576,dtype=bf16");
TW_AGAINST_EXHAUSTIVE(gemm_bf16_256, "gemm:m=256,n=576,k=1536,dtype=bf16");
TW_AGAINST_EXHAUSTIVE(moe, "moe:tokens=32,experts=8,top_k=2,hidden=1024,inter=512");
TW_AGAINST_EXHAUSTIVE(decode, "decode:heads=32,kv_heads=4,head_dim=128,kv_lens=4x1000");
TW_AGAINST_EXHAUSTIVE(attention, "attention:heads=9,kv_heads=3,head_dim=64,q_lens=256,kv_lens=512");

// Each inner list is one shape, at several sizes.
std::vector<std::vector<Problem>> held_out_shapes() {
  std::vector<std::vector<Problem>> shapes;
  for (const auto& [n, k] : {std::pair{576, 576}, {1536, 576}, {576, 1536}, {960, 960}, {2560, 960}, {2048, 2048}}) {
    std::vector<Problem>& sizes = shapes.emplace_back();
    for (const int m : {1, 16, 128})
      sizes.push_back(parse_problem(fmt::format("gemm:m={},n={},k={},dtype=bf16", m, n, k)));
  }
  for (const auto& [heads, kv_heads] : {std::pair{9, 3}, {15, 5}, {14, 2}, {32, 8}}) {
    const std::string shape = fmt::format("heads={},kv_heads={},head_dim=64", heads, kv_heads);
    shapes.push_back(
        {parse_problem("decode:kv_lens=4x1000," + shape), parse_problem("attention:q_lens=128,kv_lens=256," + shape)});
  }
  return shapes;
}

struct Winner {
  size_t shape;
  Problem problem;
  Config config;
};

// What the ladder takes for one winner's problem, from a database of the other shapes' winners.
Candidate choice_without_shape(const Winner& held_out, const std::vector<Winner>& winners, const DeviceInfo& device) {
  const ScratchFolder folder;
  ConfigDatabase configs(folder.path(), {});
  for (const Winner& winner : winners) {
    if (winner.shape == held_out.shape || winner.problem.op() != held_out.problem.op()) continue;
    configs.store(device.key, winner.problem.op(), {.problem = winner.problem.line(), .config = winner.config});
  }
  const std::vector<Candidate> candidates = list_candidates(held_out.problem, device, configs, {});
  return *std::ranges::find_if(candidates, [](const Candidate& each) { return each.skip_reason.empty(); });
}

void tuner_held_out(benchmark::State& state) {
  Bench bench;
  const std::vector<std::vector<Problem>> shapes = held_out_shapes();
  for ([[maybe_unused]] auto iteration : state) {
    std::vector<Winner> winners;
    for (size_t shape = 0; shape < shapes.size(); ++shape) {
      for (const Problem& problem : shapes[shape]) {
        winners.push_back({shape, problem, bench.tune(problem).result.config.value()});
      }
    }
    std::vector<double> ratios;
    for (const Winner& winner : winners) {
      const Candidate choice = choice_without_shape(winner, winners, bench.runtime.info());
      if (choice.rung != Rung::nearest_shape) return state.SkipWithError("a shape has no neighbour");
      ratios.push_back(bench.time_ratio(winner.problem, choice.config, winner.config).median);
    }
    state.counters["problems"] = ratios.size();
    state.counters["nearest_over_tuned_median"] = estimate(ratios).median;
    state.counters["nearest_over_tuned_worst"] = std::ranges::max(ratios);
  }
}
BENCHMARK(tuner_held_out)->Iterations(1)->Unit(benchmark::kSecond);

}  // namespace
}  // namespace tilewright::tuner
