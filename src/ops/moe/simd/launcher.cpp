#include <algorithm>

#include "backends/cpu/parallel.h"
#include "ops/gemm/simd/experts.h"
#include "ops/moe/batches.h"
#include "ops/moe/launchers.h"
#include "ops/moe/simd/steps.h"
#include "ops/small/quantize/simd.h"
#include "ops/small/route/host_kernel.h"

namespace tilewright::moe {
namespace {

using namespace gemm::simd;

// Tokens go in batches whose scratch is about this large. A larger one would give each expert more rows.
constexpr int64_t kBatchBytes = 64 << 20;

class SimdLauncher final : public Launcher {
 public:
  SimdLauncher(const Shape& shape, const CpuGemm& gemm, int threads)
      : shape_(shape), gemm_(gemm), threads_(threads), batch_tokens_(batch_tokens_for(shape)) {}

  size_t workspace_bytes(const Sizes& bounds) const override {
    cpu::Scratch memory;
    lay_out(memory, std::min(bounds[kTokens], batch_tokens_));
    return memory.bytes();
  }

  void launch(const Call& call, const Sizes& sizes) const override {
    for_each_batch(call, sizes[kTokens], batch_tokens_,
                   [this](const Call& batch, int64_t tokens) { run_batch(batch, tokens); });
  }

 private:
  struct Workspace {
    simd::Scratch scratch;
    ExpertRows pairs;
    void* for_gemms;
  };

  static int64_t batch_tokens_for(const Shape& shape) {
    // Enough tokens that the padding of each array doesn't count.
    constexpr int64_t kTokensMeasured = cpu::Scratch::kLineBytes;
    cpu::Scratch memory;
    [[maybe_unused]] const simd::Scratch scratch(memory, shape, kTokensMeasured);
    return max_batch_tokens(shape, ceil_div(kBatchBytes * kTokensMeasured, static_cast<int64_t>(memory.bytes())));
  }

  void run_batch(const Call& call, int64_t tokens) const {
    cpu::Scratch memory(call.workspace);
    const Workspace workspace = lay_out(memory, tokens);
    const simd::Scratch& scratch = workspace.scratch;
    const ExpertRows& pairs = workspace.pairs;
    const bool in_blocks = shape_.scales_blocks();
    const bool routes = shape_.router != Router::given;

    const tw::route::Args routing = routes ? route_args(shape_, call, tokens) : tw::route::Args{};
    const int64_t floats_read = (routes ? shape_.experts * shape_.top_k : 0) + (in_blocks ? shape_.hidden : 0);
    cpu::for_rows(threads_, tokens, floats_read * sizeof(float), [&](int64_t token) {
      if (routes) cpu::route_token(routing, shape_.logits_dtype, token);
      if (in_blocks) simd::quantize_input(shape_, call, scratch, token);
    });
    pairs.sort(tokens * shape_.top_k, [&](int64_t pair) { return simd::local_expert_of(shape_, call, pair); });

    const auto is_local = [&](int64_t pair) { return simd::is_local_pair(shape_, call, pair); };
    const Tensor x = input_of(shape_.up, call, call[kX], scratch.x, scratch, [&](int64_t token) {
      for (int place = 0; place < shape_.top_k; ++place) {
        if (is_local(token * shape_.top_k + place)) return true;
      }
      return false;
    });
    multiply(workspace, [&](int expert) {
      return Args{.m = pairs.count(expert),
                  .a = x,
                  .a_scales = scratch.x.scales(call),
                  .b = weights_of(call, kGate, kGateScales, kGateBias, expert),
                  .up = weights_of(call, kUp, kUpScales, kUpBias, expert),
                  .out = in_blocks ? scratch.down_input.values : scratch.activations,
                  .out_scales = in_blocks ? scratch.down_input.made_scales : Tensor{},
                  .block = shape_.up.block,
                  .act = shape_.act,
                  .a_rows = pairs.of(expert, shape_.top_k),
                  .out_rows = pairs.of(expert)};
    });
    const Tensor activations = input_of(shape_.down, call, scratch.activations, scratch.down_input, scratch, is_local);
    multiply(workspace, [&](int expert) {
      return Args{.m = pairs.count(expert),
                  .a = activations,
                  .a_scales = scratch.down_input.scales(call),
                  .b = weights_of(call, kDown, kDownScales, kDownBias, expert),
                  .out = scratch.results,
                  .block = shape_.down.block,
                  .a_rows = pairs.of(expert),
                  .out_rows = pairs.of(expert),
                  .row_factors = call[kExpertWeights]};
    });
    cpu::for_rows(threads_, tokens, int64_t{shape_.hidden} * shape_.top_k * size_of(shape_.x_dtype),
                  [&](int64_t token) { simd::combine(shape_, call, scratch, token); });
  }

  // What the GEMM `of` takes for these 16-bit rows. Block FP8 is in `fp8` already, and the rest is quantised here.
  template <class InUse>
  Tensor input_of(const gemm::Shape& of, const Call& call, const Tensor& rows, const QuantizedInput& fp8,
                  const simd::Scratch& scratch, const InUse& in_use) const {
    if (shape_.scales_rows()) {
      cpu::quantize_rows(fp8.args_from(rows, shape_, call), shape_.x_dtype, of.dtype, threads_, in_use);
    }
    if (of.scaled()) return fp8.values;
    return as_fp4_inputs(of, rows, call.data<float>(fp8.given_operand), scratch.fp4_inputs, threads_,
                         [&](int64_t /*matrix*/, int64_t row) { return in_use(row); });
  }

  Workspace lay_out(cpu::Scratch& memory, int64_t tokens) const {
    // Given routing may send all of a token's pairs to one expert.
    const int64_t pairs = tokens * shape_.top_k;
    const size_t gemm_bytes = std::max(gemm_.workspace_bytes(pairs, shape_.hidden, shape_.local_experts),
                                       gemm_.workspace_bytes(pairs, shape_.inter, shape_.local_experts));
    return {simd::Scratch(memory, shape_, tokens), ExpertRows(memory, shape_.local_experts, pairs),
            memory.take<std::byte>(gemm_bytes)};
  }

  template <class ArgsOf>
  void multiply(const Workspace& workspace, const ArgsOf& args_of) const {
    const auto rows_of = [&](int expert) { return workspace.pairs.count(expert); };
    gemm_.run(GroupsOf(shape_.local_experts, rows_of, args_of), workspace.for_gemms);
  }

  Shape shape_;
  CpuGemm gemm_;
  int threads_;
  int64_t batch_tokens_;
};

}  // namespace

std::unique_ptr<Launcher> cpu_launcher(const Problem& problem, const gemm::simd::CpuGemm& cpu_gemm,
                                       const DeviceInfo& device) {
  return std::make_unique<SimdLauncher>(Shape(problem, device.target), cpu_gemm, device.compute_units);
}

}  // namespace tilewright::moe
