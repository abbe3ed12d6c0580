// A real model on the `cpu` device: TILEWRIGHT_BENCH_MODEL, or else SmolLM2-135M.
#include <benchmark/benchmark.h>

#include <numeric>

#include "backends/cpu/peaks.h"
#include "engine/engine.h"
#include "engine/weights/checkpoint.h"
#include "support/environment.h"

namespace tilewright {
namespace {

using benchmark::Counter;

struct LoadedModel {
  Runtime runtime{"cpu"};
  ModelFiles files{environment_variable("TILEWRIGHT_BENCH_MODEL").value_or("HuggingFaceTB/SmolLM2-135M-Instruct")};
  ModelConfig config = ModelConfig::read(files);
  // Every iteration has the same prompt, and must compute it.
  Engine engine{runtime, files, config, {.sequences = 1, .prefix_caching = false}};
};

Request request_of(int64_t prompt_tokens, int64_t max_tokens) {
  Request request{.prompt = std::vector<TokenId>(prompt_tokens), .max_tokens = max_tokens, .ignore_eos = true};
  std::iota(request.prompt.begin(), request.prompt.end(), 0);
  return request;
}

// What one token reads. Of an embedding table that isn't also the output head, that is only one row.
double weight_bytes_per_token(ModelFiles& files) {
  const Checkpoint checkpoint(files);
  const bool has_head = checkpoint.tensors().contains("lm_head.weight");
  double bytes = 0;
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    if (!has_head || !name.ends_with("embed_tokens.weight")) bytes += static_cast<double>(tensor.bytes.size());
  }
  return bytes;
}

// Each iteration is one token, after a prompt of range(0). The KV cache's bytes are not counted.
void decode(benchmark::State& state, LoadedModel& model) {
  const double bytes = weight_bytes_per_token(model.files);
  const double bandwidth = cpu::measure_read_bandwidth(model.runtime.info());
  model.engine.add(request_of(state.range(0), state.max_iterations + 1));
  for (bool prefilling = true; prefilling;) prefilling = model.engine.step().outputs.empty();

  for ([[maybe_unused]] auto _ : state) model.engine.step();
  state.counters["tokens"] = Counter(1, Counter::kIsIterationInvariantRate);
  state.counters["bandwidth_fraction"] = Counter(bytes / bandwidth, Counter::kIsIterationInvariantRate);
  state.counters["measured_bandwidth"] = bandwidth;
}

void prefill(benchmark::State& state, LoadedModel& model) {
  for ([[maybe_unused]] auto _ : state) {
    model.engine.add(request_of(state.range(0), 1));
    while (!model.engine.idle()) model.engine.step();
  }
  state.counters["tokens"] = Counter(static_cast<double>(state.range(0)), Counter::kIsIterationInvariantRate);
}

template <auto kMeasure>
void with_model(benchmark::State& state) {
  try {
    LoadedModel model;
    kMeasure(state, model);
  } catch (const Error& error) {
    state.SkipWithError(error.what());
  }
}

void in_milliseconds(benchmark::internal::Benchmark* each) { each->UseRealTime()->Unit(benchmark::kMillisecond); }

BENCHMARK(with_model<decode>)->Name("cpu/engine/decode")->Arg(32)->Arg(1024)->Iterations(128)->Apply(in_milliseconds);
BENCHMARK(with_model<prefill>)->Name("cpu/engine/prefill")->Arg(32)->Arg(512)->Iterations(3)->Apply(in_milliseconds);

}  // namespace
}  // namespace tilewright
