#include <algorithm>

#include "backends/cpu/parallel.h"
#include "ops/gemm/simd/experts.h"
#include "ops/moe/batches.h"
#include "ops/moe/launchers.h"
#include "ops/moe/simd/steps.h"
#include "ops/small/route/host_kernel.h"

namespace tilewright::moe {
namespace {

using namespace gemm::simd;

// Tokens go in batches whose scratch is about this large. A larger one would give each expert more rows.
constexpr int64_t kBatchBytes = 64 << 20;

class SimdLauncher final : public Launcher {
 public:
  SimdLauncher(const Shape& shape, const CpuGemm& gemm, int threads) : shape_(shape), gemm_(gemm), threads_(threads) {}

  size_t workspace_bytes(const Sizes& bounds) const override {
    cpu::Scratch memory;
    lay_out(memory, std::min(bounds[kTokens], max_batch_tokens()));
    return memory.bytes();
  }

  void launch(const Call& call, const Sizes& sizes) const override {
    for_each_batch(call, sizes[kTokens], max_batch_tokens(),
                   [this](const Call& batch, int64_t tokens) { run_batch(batch, tokens); });
  }

 private:
  struct Workspace {
    Scratch scratch;
    ExpertRows pairs;
    void* for_gemms;
  };

  struct Input {
    const Tensor &values, &scales;
    int pairs_per_row;
  };

  int64_t max_batch_tokens() const {
    return ceil_div(kBatchBytes, static_cast<int64_t>(Scratch(shape_, 1, nullptr).bytes));
  }

  void run_batch(const Call& call, int64_t tokens) const {
    cpu::Scratch memory(call.workspace);
    const Workspace workspace = lay_out(memory, tokens);
    const Scratch& scratch = workspace.scratch;
    const bool scaled = shape_.up.scaled();

    if (shape_.router != Router::given) {
      const tw::route::Args args = route_args(shape_, call, tokens);
      for_each_row(tokens, shape_.experts * shape_.top_k, [&](int64_t token) { cpu::route_token(args, token); });
    }
    if (scaled) {
      for_each_row(tokens, shape_.hidden, [&](int64_t token) { simd::quantize_input(shape_, call, scratch, token); });
    }
    workspace.pairs.sort(tokens * shape_.top_k,
                         [&](int64_t pair) { return simd::local_expert_of(shape_, call, pair); });

    const Input x{scaled ? scratch.x_quantized : call[kX], scratch.x_scales, shape_.top_k};
    multiply(call, workspace, x, kGate, kGateScales, scratch.gates);
    multiply(call, workspace, x, kUp, kUpScales, scratch.ups);
    for_each_row(workspace.pairs.total(), 2 * int64_t{shape_.inter},
                 [&](int64_t i) { simd::activate_pair(shape_, scratch, workspace.pairs.all()(i)); });
    multiply(call, workspace, {scratch.activations, scratch.activation_scales, 1}, kDown, kDownScales, scratch.results);
    for_each_row(tokens, int64_t{shape_.hidden} * shape_.top_k,
                 [&](int64_t token) { simd::combine(shape_, call, scratch, token); });
  }

  Workspace lay_out(cpu::Scratch& memory, int64_t tokens) const {
    // Given routing may send all of a token's pairs to one expert.
    const int64_t pairs = tokens * shape_.top_k;
    const size_t gemm_bytes =
        std::max(gemm_.workspace_bytes(pairs, shape_.hidden), gemm_.workspace_bytes(pairs, shape_.inter));
    return {Scratch(shape_, tokens, memory.take<std::byte>(Scratch(shape_, tokens, nullptr).bytes)),
            ExpertRows(memory, shape_.local_experts, pairs), memory.take<std::byte>(gemm_bytes)};
  }

  template <class Step>
  void for_each_row(int64_t rows, int64_t floats_per_row, const Step& step) const {
    cpu::parallel_for(threads_, rows, rows * floats_per_row * sizeof(float), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) step(row);
    });
  }

  // Fills each local pair's row of `out`. Experts run one after another, and all the threads share each one's GEMM.
  void multiply(const Call& call, const Workspace& workspace, const Input& input, int weights, int weight_scales,
                const Tensor& out) const {
    const ExpertRows& pairs = workspace.pairs;
    for (int expert = 0; expert < shape_.local_experts; ++expert) {
      if (pairs.count(expert) == 0) continue;
      gemm_.run({pairs.count(expert), input.values, matrix_of(call, weights, expert), out, input.scales,
                 matrix_of(call, weight_scales, expert), shape_.up.block, pairs.of(expert, input.pairs_per_row),
                 pairs.of(expert)},
                workspace.for_gemms);
    }
  }

  Shape shape_;
  CpuGemm gemm_;
  int threads_;
};

}  // namespace

std::unique_ptr<Launcher> cpu_launcher(const Problem& problem, const gemm::simd::CpuGemm& cpu_gemm,
                                       const DeviceInfo& device) {
  return std::make_unique<SimdLauncher>(Shape(problem, device.target), cpu_gemm, device.compute_units);
}

}  // namespace tilewright::moe
