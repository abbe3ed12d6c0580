// The small ops on `cpu`, from the call of Plan::launch, with their operands in the cache.
#include <benchmark/benchmark.h>

#include <array>
#include <string>

#include "ops/small/sample/operands.h"
#include "plan/checking/check.h"
#include "plan/op.h"
#include "plan/registry.h"

namespace tilewright {
namespace {

void run_small_op(benchmark::State& state, const char* line) {
  Runtime runtime("cpu");
  const Problem problem = parse_problem(line);
  const Plan plan = prepare(runtime, problem);
  const DeviceCase inputs(runtime.device(), op_of(problem).make_case(problem, runtime.info().target, 0), 0, nullptr);
  for ([[maybe_unused]] auto _ : state) plan.launch(inputs.call());
  state.counters["bytes"] = {op_of(problem).work(problem, runtime.info().target).bytes,
                             benchmark::Counter::kIsIterationInvariantRate};
}

struct Sampling {
  const char* name;
  double temperature;
  int top_k;
  double top_p;
  double min_p = 0;
  bool penalised = false;
  int listed = 0;
};

// Of 16,000 tokens, scattered over the vocabulary.
void add_history(TestCase& settings) {
  settings[sample::kSlots].set(0, 0);
  settings[sample::kPenalties].fill([] { return 1.1; });
  settings[sample::kBiases].fill([] { return 0; });
  settings[sample::kCounts].fill([] { return 0; });
  Random random(0);
  for (int i = 0; i < 16000; ++i)
    settings[sample::kCounts].set(1, 0, random.below(settings[sample::kCounts].extent(1)));
}

// The logits are normal with a deviation of 2. That is far flatter than a model's, so top-p needs more rounds.
void draw_tokens(benchmark::State& state, Sampling sampling) {
  Runtime runtime("cpu");
  const Problem problem = parse_problem("sample:rows=1,vocab=151936,min_p=1,penalties=1,top=20");
  const Plan plan = prepare(runtime, problem);
  TestCase settings = op_of(problem).make_case(problem, runtime.info().target, 0);
  settings[sample::kTemperatures].set(sampling.temperature, 0);
  settings[sample::kTopK].set(sampling.top_k, 0);
  settings[sample::kTopP].set(sampling.top_p, 0);
  settings[sample::kMinP].set(sampling.min_p, 0);
  settings[sample::kTopCounts].set(sampling.listed, 0);
  if (sampling.penalised) add_history(settings);
  const DeviceCase inputs(runtime.device(), settings, 0, nullptr);
  for ([[maybe_unused]] auto _ : state) {
    plan.launch(inputs.call());
    ++*inputs.call().data<int32_t>(sample::kPositions);
  }
}

// One token of SmolLM2-135M, and then larger batches and models.
constexpr std::array kLines{"rmsnorm:tokens=1,hidden=576,residual=1",
                            "rope:tokens=1,heads=9,kv_heads=3,head_dim=64",
                            "activation:tokens=1,inter=1536",
                            "embedding:tokens=1,hidden=576",
                            "quantize:m=1,k=576",
                            "rmsnorm:tokens=256,hidden=4096,residual=1",
                            "rope:tokens=256,heads=32,kv_heads=8,head_dim=128",
                            "rope:tokens=256,heads=32,kv_heads=8,head_dim=128,pairs=adjacent,kv_dtype=fp8",
                            "activation:tokens=256,inter=4096",
                            "quantize:m=256,k=4096",
                            "convert_fp8:m=256,k=4096,out_dtype=e4m3fnuz,weights=1",
                            "repack:n=4096,k=4096",
                            "repack:n=4096,k=4096,zeros=1,layout=awq",
                            "repack:n=4096,k=4096,zeros=1,layout=gptq"};

constexpr std::array kSamplings{Sampling{"greedy", 0, 0, 1},
                                Sampling{"temperature", 0.8, 0, 1},
                                Sampling{"top_k", 0.8, 50, 1},
                                Sampling{"top_p", 0.8, 0, 0.9},
                                Sampling{"top_k_top_p", 0.8, 20, 0.8},
                                Sampling{"min_p", 0.8, 0, 1, 0.05},
                                Sampling{"temperature_penalties", 0.8, 0, 1, 0, true},
                                Sampling{"greedy_top_20", 0, 0, 1, 0, false, 20}};

[[maybe_unused]] const bool kRegistered = [] {
  const auto add = [](const std::string& name, auto function, auto argument) {
    benchmark::RegisterBenchmark(name.c_str(), function, argument)->UseRealTime()->Unit(benchmark::kMicrosecond);
  };
  for (const char* line : kLines) add(std::string("small_ops/") + line, run_small_op, line);
  for (const Sampling& sampling : kSamplings)
    add(std::string("small_ops/sample/") + sampling.name, draw_tokens, sampling);
  return true;
}();

}  // namespace
}  // namespace tilewright
