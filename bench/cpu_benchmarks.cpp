// The `cpu` device against its own measured limits. The engine is measured in cpu_engine_benchmarks.cpp.
#include <benchmark/benchmark.h>

#include <cstring>
#include <string>
#include <vector>

#include "backends/cpu/peaks.h"
#include "ops/attention/operands.h"
#include "ops/gemm/operands.h"
#include "plan/checking/check.h"
#include "plan/op.h"
#include "plan/registry.h"
#include "support/arithmetic.h"

namespace tilewright {
namespace {

using benchmark::Counter;

void start_a_team(benchmark::State& state) {
  const Runtime runtime("cpu");
  const int threads = runtime.info().compute_units;
  for ([[maybe_unused]] auto _ : state) {
#pragma omp parallel num_threads(threads)
    benchmark::ClobberMemory();
  }
}
BENCHMARK(start_a_team)->Name("cpu/start_a_team")->UseRealTime();

// Launches on many copies of some operands in turn, so that they come from memory as a model's do.
void stream_operands(benchmark::State& state, const std::string& line, const std::vector<int>& operands,
                     void (*arrange)(Tensor&)) {
  Runtime runtime("cpu");
  const Problem problem = parse_problem(line);
  const Plan plan = prepare(runtime, problem);
  const DeviceCase inputs(runtime.device(), op_of(problem).make_case(problem, runtime.info().target, 0),
                          plan.workspace_bytes(), nullptr);
  Call call = inputs.call();
  int64_t bytes = 0;
  for (const int operand : operands) bytes += call[operand].extent_bytes();
  const int64_t copies = ceil_div(8 * runtime.info().last_level_cache_bytes, bytes);
  const DeviceBuffer memory(runtime.device(), copies * bytes);
  std::vector<Tensor> tensors;
  for (std::byte* next = memory.data(); next < memory.data() + memory.bytes(); next += tensors.back().extent_bytes()) {
    Tensor& copy = tensors.emplace_back(call[operands[tensors.size() % operands.size()]]);
    copy.data = std::memcpy(next, copy.data, copy.extent_bytes());
    arrange(copy);
  }
  const double bandwidth = cpu::measure_read_bandwidth(runtime.info());

  for ([[maybe_unused]] auto _ : state) {
    for (auto next = tensors.begin(); next != tensors.end();) {
      for (const int operand : operands) call.operands[operand] = &*next++;
      plan.launch(call);
    }
  }
  const double read = static_cast<double>(state.iterations() * copies * bytes);
  state.counters["bytes"] = Counter(read, Counter::kIsRate);
  state.counters["bandwidth_fraction"] = Counter(read / bandwidth, Counter::kIsRate);
}

void stream_weights(benchmark::State& state, const std::string& line) {
  stream_operands(state, line, {gemm::kB}, [](Tensor&) {});
}

// A decode step over copies of its KV cache, whose pages hold one head after another as the engine's do.
void stream_cache(benchmark::State& state, const std::string& line) {
  stream_operands(state, line, {attention::kK, attention::kV}, [](Tensor& cache) {
    cache.strides = {cache.strides[0], cache.shape[3], cache.shape[1] * cache.shape[3], 1};
  });
}

// The same operands each time.
void run_problem(benchmark::State& state, const std::string& line) {
  Runtime runtime("cpu");
  const Problem problem = parse_problem(line);
  const Plan plan = prepare(runtime, problem, {.largest_bucket_only = true});
  const DeviceCase inputs(runtime.device(), op_of(problem).make_case(problem, runtime.info().target, 0),
                          plan.workspace_bytes(), nullptr);
  const Work work = op_of(problem).work(problem, runtime.info().target);
  const double peak = cpu::measure_peak_flops(runtime.info(), work.multiplied);

  for ([[maybe_unused]] auto _ : state) plan.launch(inputs.call());
  state.counters["bytes"] = Counter(work.bytes, Counter::kIsIterationInvariantRate);
  state.counters["flops"] = Counter(work.flops, Counter::kIsIterationInvariantRate);
  state.counters["peak_fraction"] = Counter(work.flops / peak, Counter::kIsIterationInvariantRate);
}

// The bf16 shapes are SmolLM2-135M's.
constexpr const char* kStreamed[] = {
    "gemm:m=1,n=192,k=576,dtype=bf16",
    "gemm:m=1,n=576,k=576,dtype=bf16",
    "gemm:m=1,n=1536,k=576,dtype=bf16",
    "gemm:m=1,n=576,k=1536,dtype=bf16",
    "gemm:m=4,n=1536,k=576,dtype=bf16",
    "gemm:m=8,n=1536,k=576,dtype=bf16",
    "gemm:m=16,n=1536,k=576,dtype=bf16",
    "gemm:m=1,n=2048,k=4096,dtype=fp16",
    "gemm:m=1,n=2048,k=4096",
    "gemm:m=12,n=1536,k=576,dtype=bf16",
    "gemm:m=16,n=576,k=1536,dtype=bf16",
    "gemm:m=4,n=2048,k=4096",
    "gemm:m=8,n=2048,k=4096",
    "gemm:m=16,n=2048,k=4096",
};
constexpr const char* kStreamedCaches[] = {
    "decode:heads=9,kv_heads=3,head_dim=64,kv_lens=1024",
    "decode:heads=32,kv_heads=8,head_dim=128,kv_lens=1024",
};
constexpr const char* kRepeated[] = {
    "gemm:m=32,n=1536,k=576,dtype=bf16",
    "gemm:m=512,n=192,k=576,dtype=bf16",
    "gemm:m=512,n=1536,k=576,dtype=bf16",
    "gemm:m=512,n=576,k=1536,dtype=bf16",
    "gemm:m=512,n=1536,k=576,dtype=bf16,deterministic=1",
    "gemm:m=256,n=2048,k=4096",
    "moe:tokens=1,experts=32,top_k=8,hidden=2048,inter=768",
    "moe:tokens=64,experts=32,top_k=8,hidden=2048,inter=768",
    "attention:heads=9,kv_heads=3,head_dim=64,q_lens=512,kv_lens=512",
    "attention:heads=32,kv_heads=8,head_dim=128,q_lens=256,kv_lens=1024",
    "decode:heads=9,kv_heads=3,head_dim=64,kv_lens=128",
    "decode:heads=9,kv_heads=3,head_dim=64,kv_lens=2048",
    "decode:heads=32,kv_heads=8,head_dim=128,kv_lens=4x1024",
    "decode:heads=32,kv_heads=8,head_dim=128,kv_lens=4x1024,kv_dtype=fp8",
    "decode:heads=16,kv_heads=1,head_dim=576,v_dim=512,v_in_k=1,kv_lens=2048",
};

[[maybe_unused]] const bool kRegistered = [] {
  const auto add = [](const std::string& prefix, auto function, const char* line) {
    benchmark::RegisterBenchmark((prefix + line).c_str(), function, line)->UseRealTime()->Unit(benchmark::kMicrosecond);
  };
  for (const char* line : kStreamed) add("cpu/from_memory/", stream_weights, line);
  for (const char* line : kStreamedCaches) add("cpu/from_memory/", stream_cache, line);
  for (const char* line : kRepeated) add("cpu/repeated/", run_problem, line);
  return true;
}();

}  // namespace
}  // namespace tilewright
