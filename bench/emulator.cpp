// How much work the emulator gets through, with every check on. It says what a test can afford, and nothing of a GPU.

#include <benchmark/benchmark.h>

#include <array>

#include "plan/checking/check.h"
#include "plan/op.h"
#include "plan/registry.h"

namespace tilewright {
namespace {

constexpr std::array kDevices{"emu:sm_80", "emu:gfx942", "emu:gfx1100", "emu:sm_90a"};
constexpr std::array kProblems{"gemm:m=1,n=3072,k=576,dtype=bf16", "gemm:m=128,n=512,k=512,dtype=bf16"};

void emulate(benchmark::State& state) {
  using benchmark::Counter;
  Runtime runtime(kDevices.at(state.range(0)));
  const Target& target = runtime.info().target;
  const Problem problem = parse_problem(kProblems.at(state.range(1)));
  state.SetLabel(runtime.info().name + " " + problem.line());
  const Plan plan = prepare(runtime, problem, {.largest_bucket_only = true});
  const DeviceCase inputs(runtime.device(), op_of(problem).make_case(problem, target, 0), plan.workspace_bytes(),
                          nullptr);
  while (state.KeepRunning()) plan.launch(inputs.call());
  const Work work = op_of(problem).work(problem, target);
  state.counters["bytes"] = Counter(work.bytes, Counter::kIsIterationInvariantRate);
  state.counters["flops"] = Counter(work.flops, Counter::kIsIterationInvariantRate);
}

// Rates are for each second of processor time, whatever the count of threads.
BENCHMARK(emulate)->ArgsProduct({{0, 1, 2, 3}, {0, 1}})->MeasureProcessCPUTime()->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace tilewright
