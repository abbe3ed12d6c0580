// What a GPU kernel costs on the host: compiling it, preparing it from a warm cache, and launching it. These need
// NVRTC but no GPU.

#include <benchmark/benchmark.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <filesystem>
#include <set>
#include <utility>

#include "backends/gpu/gpu_device.h"
#include "plan/plan.h"
#include "plan/registry.h"

namespace tilewright {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCard = "sm_90a";
// Each has a dozen buckets, or as many as its op allows.
constexpr std::array kProblems{"gemm:m=2048,n=2112,k=7168", "gemm:m=2048,n=4096,k=4096,dtype=bf16",
                               "decode:heads=32,kv_heads=8,head_dim=128,kv_lens=2048x256",
                               "attention:heads=40,kv_heads=8,head_dim=128,q_lens=2x1024,kv_lens=2x4096"};

// A driver whose calls succeed at once. The library's own GpuDevice runs on top of it.
struct IdleCalls : GpuCalls {
  IdleCalls() {
    exchange_capture_mode.call = [](int*) { return 0; };
    load_module.call = [](void**, const void*) { return 0; };
    get_function.call = [](void**, void*, const char*) { return 0; };
    launch.call = [](auto...) { return 0; };
    fill.call = [](auto...) { return 0; };
  }
  std::string error_name(int) const override { return {}; }
};

struct IdleContext : GpuContext {
  int enter() const override { return 0; }
  void leave(int) const noexcept override {}
  void allow_shared_memory(void*, int) const override {}
  int64_t max_blocks(int) const override { return INT32_MAX; }
  std::optional<tw::TensorMap> encode(const TensorMapDescription&) const override { return tw::TensorMap{}; }
};

// The idle driver would fail every self-check, so this files a pass first. A warm prepare then reads it from disk.
struct TrustingJit : Jit {
  using Jit::Jit;
  std::optional<std::string> recall(std::string_view key) override {
    if (!Jit::recall(key)) remember(key, "passed");
    return "passed";
  }
};

const fs::path& cache_folder() {
  static const struct Folder {
    fs::path path = fs::temp_directory_path() / fmt::format("tilewright-bench-{}", getpid());
    ~Folder() {
      std::error_code ignored;
      fs::remove_all(path, ignored);
    }
  } folder;
  return folder.path;
}

std::unique_ptr<Runtime> idle_runtime() {
  auto device =
      std::make_unique<GpuDevice>(describe_gpu(kCard), std::make_shared<IdleCalls>(), std::make_unique<IdleContext>());
  return std::make_unique<Runtime>(std::move(device), std::make_shared<TrustingJit>(cache_folder()),
                                   std::make_shared<ConfigDatabase>(fs::path()));
}

// The distinct binaries that the problems' plans need.
std::vector<KernelSource> default_sources() {
  const auto runtime = idle_runtime();
  std::vector<KernelSource> sources;
  std::set<std::string> seen;
  for (const char* line : kProblems) {
    const Plan plan = prepare(*runtime, parse_problem(line));
    for (const PlannedBucket& planned : plan.buckets()) {
      const Candidate& chosen = planned.chosen();
      for (KernelSource& source :
           chosen.kernel->sources(planned.bucket.problem, chosen.config.params, runtime->info())) {
        if (seen.insert(translation_unit(source, runtime->info())).second) sources.push_back(std::move(source));
      }
    }
  }
  return sources;
}

// One iteration compiles every source once, with no cache.
void cold_compile(benchmark::State& state) {
  const std::vector<KernelSource> sources = default_sources();
  std::vector<double> seconds;
  while (state.KeepRunning()) {
    Jit jit{fs::path()};
    for (const KernelSource& source : sources) seconds.push_back(jit.build(source, describe_gpu(kCard))->seconds);
  }
  std::ranges::sort(seconds);
  state.counters["binaries"] = static_cast<double>(sources.size());
  state.counters["median_s"] = seconds[seconds.size() / 2];
  state.counters["slowest_s"] = seconds.back();
}

// As in a new process: every iteration searches for the compiler, and reads each binary and verdict from disk.
void warm_prepare(benchmark::State& state) {
  const Problem problem = parse_problem(kProblems.at(state.range(0)));
  state.SetLabel(problem.line());
  state.counters["buckets"] = static_cast<double>(prepare(*idle_runtime(), problem).buckets().size());
  while (state.KeepRunning()) benchmark::DoNotOptimize(prepare(*idle_runtime(), problem).workspace_bytes());
}

// Everything from Plan::launch down to the driver's entry point, for all the kernels of one call.
void launch(benchmark::State& state) {
  const auto runtime = idle_runtime();
  const Tier tier = state.range(1) != 0 ? Tier::hopper : Tier::matrix;
  const Plan plan = prepare(*runtime, parse_problem(kProblems.at(state.range(0))), {.tier = tier});
  state.SetLabel(fmt::format("{} {}", name_of(tier), plan.problem().line()));

  // Nothing reads the tensors, so they need an address but no memory.
  uintptr_t last_address = 0;
  const auto new_address = [&] { return std::bit_cast<void*>(last_address += uintptr_t{1} << 40); };
  constexpr int64_t kUnboundedSize = 4096;
  Sizes sizes = plan.signature().bounds;
  std::ranges::replace(sizes, kLargestSize, kUnboundedSize);
  std::array<Tensor, kMaxOperands> tensors;
  Call call{.workspace = new_address(), .workspace_bytes = plan.workspace_bytes()};
  for (size_t i = 0; i < plan.signature().operands.size(); ++i) {
    const OperandSpec& spec = plan.signature().operands[i];
    if (!spec.present) continue;
    Tensor& tensor =
        tensors[i] = {.data = new_address(), .dtype = spec.dtype, .rank = static_cast<int>(spec.dims.size())};
    int64_t stride = 1;
    for (int dim = tensor.rank - 1; dim >= 0; --dim) {
      tensor.shape[dim] = spec.dims[dim].extent(sizes);
      tensor.strides[dim] = std::exchange(stride, stride * tensor.shape[dim]);
    }
    call.operands[i] = &tensor;
  }
  while (state.KeepRunning()) plan.launch(call);
}

// A missing compiler is reported in the benchmark's row, and the other benchmarks still run.
template <void (*Body)(benchmark::State&)>
void reporting_errors(benchmark::State& state) {
  try {
    Body(state);
  } catch (const Error& error) {
    state.SkipWithError(error.what());
  }
}

constexpr int kLastProblem = kProblems.size() - 1;
BENCHMARK(reporting_errors<cold_compile>)->Name("cold_compile")->Iterations(1)->Unit(benchmark::kSecond);
BENCHMARK(reporting_errors<warm_prepare>)
    ->Name("warm_prepare")
    ->DenseRange(0, kLastProblem)
    ->Unit(benchmark::kMillisecond);
BENCHMARK(reporting_errors<launch>)
    ->Name("launch")
    ->ArgsProduct({benchmark::CreateDenseRange(0, kLastProblem, 1), {0, 1}})
    ->Unit(benchmark::kNanosecond);

}  // namespace
}  // namespace tilewright
