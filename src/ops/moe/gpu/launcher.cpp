#include <algorithm>

#include "ops/gemm/matrices.h"
#include "ops/moe/batches.h"
#include "ops/moe/launchers.h"
#include "ops/moe/scratch.h"
#include "templates/moe/args.h"

namespace tilewright::moe {
namespace {

using gemm::matrix_view;
using gemm::scale_view;

// Pairs of a token and an expert in one batch. Even among 256 experts, each has rows enough to hide its weights'
// reading.
constexpr int64_t kBatchPairs = 1 << 17;

// Places among the other sources. The last is there only with FP8.
enum Step : size_t { kRoute, kActivate, kCombine, kQuantize };

// `out` has a row for each pair, and `a` one for each pair or for each token.
tw::gemm::Args args_of(const Tensor& a, const Tensor& a_scales, const Tensor& b, const Tensor* b_scales,
                       const Tensor& out) {
  return {.a = matrix_view(a),
          .b = matrix_view(b),
          .out = matrix_view(out),
          .a_scales = scale_view(&a_scales),
          .b_scales = scale_view(b_scales),
          .m = static_cast<int>(out.shape[0]),
          .n = static_cast<int>(out.shape[1]),
          .k = static_cast<int>(a.shape[1]),
          .rows_per_input = static_cast<int>(out.shape[0] / a.shape[0])};
}

class GpuLauncher final : public Launcher {
 public:
  GpuLauncher(Device& device, std::span<const Function> functions, const Shape& shape, const gemm::GpuGemm& gpu_gemm)
      : device_(device), functions_(functions.begin(), functions.end()), shape_(shape), gemm_(gpu_gemm) {}

  size_t workspace_bytes(const Sizes& bounds) const override {
    const int64_t tokens = std::min(bounds[kTokens], max_batch_tokens());
    const int64_t pairs = tokens * shape_.top_k;
    return Scratch(shape_, tokens, nullptr).bytes +
           std::max(gemm_.workspace_bytes(pairs), gemm_.workspace_bytes(pairs, shape_.hidden, shape_.inter, 1));
  }

  void launch(const Call& call, const Sizes& sizes) const override {
    for_each_batch(call, sizes[kTokens], max_batch_tokens(),
                   [this](const Call& batch, int64_t tokens) { run_batch(batch, tokens); });
  }

 private:
  int64_t max_batch_tokens() const { return ceil_div(kBatchPairs, shape_.top_k); }

  void run_batch(const Call& call, int64_t tokens) const {
    const Scratch scratch(shape_, tokens, call.workspace);
    void* workspace = static_cast<std::byte*>(call.workspace) + scratch.bytes;
    if (shape_.router != Router::given) {
      const tw::route::Args args = route_args(shape_, call, tokens);
      device_.launch(functions_[kRoute], std::min<int64_t>(tokens, tw::kMaxBlocks), &args, sizeof args, call.stream);
    }
    const tw::moe::Routing routing{.ids = call.data<int>(kExpertIds),
                                   .weights = call.data<float>(kExpertWeights),
                                   .id_stride = call[kExpertIds].strides[0],
                                   .weight_stride = call[kExpertWeights].strides[0],
                                   .top_k = shape_.top_k,
                                   .first_expert = shape_.first_expert,
                                   .local_experts = shape_.local_experts};
    gemm_.sort(call[kExpertIds], shape_.first_expert, shape_.experts, workspace, call);

    const Tensor& x = shape_.up.scaled() ? scratch.x_quantized : call[kX];
    if (shape_.up.scaled()) {
      run_along(x, kQuantize, call,
                tw::moe::OperandArgs{
                    matrix_view(call[kX]), {}, matrix_view(x), scratch.x_scales.as<float>(), routing, shape_.hidden});
    }
    tw::gemm::Args gate_and_up = args_of(x, scratch.x_scales, call[kGate], call.operands[kGateScales], scratch.gates);
    gate_and_up.second = {matrix_view(call[kUp]), matrix_view(scratch.ups), scale_view(call.operands[kUpScales])};
    gemm_.launch(gate_and_up, workspace, call.stream);
    run_along(
        scratch.activations, kActivate, call,
        tw::moe::OperandArgs{matrix_view(scratch.ups), matrix_view(scratch.gates), matrix_view(scratch.activations),
                             scratch.activation_scales.as<float>(), routing, shape_.inter});
    gemm_.launch(args_of(scratch.activations, scratch.activation_scales, call[kDown], call.operands[kDownScales],
                         scratch.results),
                 workspace, call.stream);
    run_along(call[kOut], kCombine, call,
              tw::moe::CombineArgs{matrix_view(scratch.results), matrix_view(call[kOut]), routing, shape_.hidden});
  }

  template <class Args>
  void run_along(const Tensor& out, Step step, const Call& call, const Args& args) const {
    device_.launch(functions_[step], out.shape[0] * tw::moe::blocks_per_row(args.columns), &args, sizeof args,
                   call.stream);
  }

  Device& device_;
  std::vector<Function> functions_;
  Shape shape_;
  gemm::GpuGemm gemm_;
};

}  // namespace

std::vector<KernelSource> other_sources(const Problem& problem, const Target& target) {
  const Shape shape(problem, target);
  const auto along_rows = [](const char* entry, const char* class_name, const Spec& spec) {
    return KernelSource{entry, "templates/moe/rows.h", class_name, spec, tw::moe::kThreads};
  };
  // A run of fp32 is read whole only where none can be partial.
  const int fp32_align = shape.up.align / size_of(shape.up.dtype) >= tw::moe::kRun ? 16 : 4;
  const Spec operand = Spec().type("Out", shape.up.dtype).integer("kScaleBlock", shape.up.scale_block());
  const Spec router = Spec().flag("kPlain", true).flag("kSigmoid", shape.router == Router::sigmoid);
  std::vector<KernelSource> sources{
      {"moe_route", "templates/small/route.h", "route::Kernel", router, target.wave_size},
      along_rows("moe_activate", "moe::OperandKernel",
                 Spec(operand).type("In", DType::fp32).integer("kAlign", fp32_align).flag("kGated", true)),
      along_rows("moe_sum", "moe::CombineKernel", Spec().type("Out", shape.x_dtype).integer("kAlign", fp32_align))};
  if (shape.up.scaled()) {
    const int x_align = std::max(shape.up.align, size_of(shape.x_dtype));
    sources.push_back(
        along_rows("moe_quantize", "moe::OperandKernel",
                   Spec(operand).type("In", shape.x_dtype).integer("kAlign", x_align).flag("kGated", false)));
  }
  return sources;
}

// Gate and up are two thirds of the work.
gemm::Workload workload(const Problem& problem, const Target& target) {
  const Shape shape(problem, target);
  return {.shape = shape.up,
          .grouping = tw::gemm::kSortedGroups,
          .rows = shape.tokens * shape.top_k,
          .experts = shape.local_experts,
          .active_experts = std::max<int64_t>(shape.active_experts(), 1),
          .gemms = 2};
}

std::unique_ptr<Launcher> gpu_launcher(const Problem& problem, const gemm::GpuGemm& gpu_gemm, Device& device,
                                       std::span<const Function> functions) {
  return std::make_unique<GpuLauncher>(device, functions, Shape(problem, device.info().target), gpu_gemm);
}

}  // namespace tilewright::moe
