#include "ops/moe/gpu_kernel.h"

#include <algorithm>

#include "ops/gemm/matrices.h"
#include "ops/gemm/sorted_product.h"
#include "ops/moe/operands.h"
#include "ops/moe/scratch.h"
#include "templates/moe/args.h"

namespace tilewright::moe {
namespace {

using gemm::GpuTiling;
using gemm::matrix_view;
using gemm::SortedProduct;

// Places among the sources. The last is there only with FP8.
enum Step : size_t { kRoute = SortedProduct::kSources, kActivate, kSum, kQuantize };

std::vector<KernelSource> row_sources(const Shape& shape, const Target& target) {
  const auto along_rows = [](const char* entry, const char* class_name, const Spec& spec) {
    return KernelSource{entry, "templates/moe/rows.h", class_name, spec, tw::kMoeThreads};
  };
  // A run of fp32 is read whole only where none can be partial.
  const int fp32_align = shape.up.align / size_of(shape.up.dtype) >= tw::kMoeRun ? 16 : 4;
  const Spec operand = Spec().type("Out", shape.up.dtype).integer("kBlock", shape.up.scaled() ? shape.up.block : 0);
  std::vector<KernelSource> sources{
      {"moe_route", "templates/moe/route.h", "Route", {}, target.wave_size},
      along_rows("moe_activate", "MoeOperand",
                 Spec(operand).type("In", DType::fp32).integer("kAlign", fp32_align).flag("kGated", true)),
      along_rows("moe_sum", "MoeSum", Spec().type("Out", shape.x_dtype).integer("kAlign", fp32_align))};
  if (shape.up.scaled()) {
    const int x_align = std::max(shape.up.align, size_of(shape.x_dtype));
    sources.push_back(
        along_rows("moe_quantize", "MoeOperand",
                   Spec(operand).type("In", shape.x_dtype).integer("kAlign", x_align).flag("kGated", false)));
  }
  return sources;
}

class GpuLauncher final : public Launcher {
 public:
  GpuLauncher(Device& device, std::span<const Function> functions, const Shape& shape, GpuTiling::Tile tile)
      : device_(device),
        functions_(functions.begin(), functions.end()),
        shape_(shape),
        product_(device, functions, tile, shape.first_expert, shape.local_experts) {}

  size_t workspace_bytes(const Sizes& bounds) const override {
    return Scratch(shape_, bounds[kTokens], nullptr).bytes + product_.workspace_bytes(bounds[kTokens] * shape_.top_k);
  }

  void launch(const Call& call, const Sizes& sizes) const override {
    const int64_t tokens = sizes[kTokens];
    const Scratch scratch(shape_, tokens, call.workspace);
    const tw::Routing routing = route(call, tokens);
    const tw::SortedRows sorted =
        product_.sort(call[kExpertIds], static_cast<std::byte*>(call.workspace) + scratch.bytes, call.stream);
    const auto multiply = [&](const Tensor& a, const Tensor& a_scales, int b, int b_scales, const Tensor& out) {
      product_.multiply({.a = matrix_view(a),
                         .b = matrix_view(call[b]),
                         .out = matrix_view(out),
                         .a_scales = gemm::scale_view(&a_scales),
                         .b_scales = gemm::scale_view(call.operands[b_scales]),
                         .sorted = sorted,
                         .m = static_cast<int>(out.shape[0]),
                         .n = static_cast<int>(out.shape[1]),
                         .k = static_cast<int>(a.shape[1]),
                         .rows_per_input = static_cast<int>(out.shape[0] / a.shape[0])},
                        call.stream);
    };

    const Tensor& x = shape_.up.scaled() ? scratch.x_codes : call[kX];
    if (shape_.up.scaled()) {
      run_along(x, kQuantize, call,
                tw::MoeOperandArgs{
                    matrix_view(call[kX]), {}, matrix_view(x), scratch.x_scales.as<float>(), routing, shape_.hidden});
    }
    multiply(x, scratch.x_scales, kGate, kGateScales, scratch.gates);
    multiply(x, scratch.x_scales, kUp, kUpScales, scratch.ups);
    run_along(scratch.activations, kActivate, call,
              tw::MoeOperandArgs{matrix_view(scratch.ups), matrix_view(scratch.gates), matrix_view(scratch.activations),
                                 scratch.activation_scales.as<float>(), routing, shape_.inter});
    multiply(scratch.activations, scratch.activation_scales, kDown, kDownScales, scratch.results);
    run_along(call[kOut], kSum, call,
              tw::MoeSumArgs{matrix_view(scratch.results), matrix_view(call[kOut]), routing, shape_.hidden});
  }

 private:
  tw::Routing route(const Call& call, int64_t tokens) const {
    const tw::Routing routing{.ids = call.data<int>(kExpertIds),
                              .weights = call.data<float>(kExpertWeights),
                              .id_stride = call[kExpertIds].strides[0],
                              .weight_stride = call[kExpertWeights].strides[0],
                              .top_k = shape_.top_k,
                              .first_expert = shape_.first_expert,
                              .local_experts = shape_.local_experts};
    if (shape_.router != Router::given) {
      const tw::RouteArgs args{matrix_view(call[kLogits]), routing, shape_.experts, shape_.router == Router::sigmoid,
                               shape_.renormalize};
      device_.launch(functions_[kRoute], tokens, &args, sizeof args, call.stream);
    }
    return routing;
  }

  template <class Args>
  void run_along(const Tensor& out, Step step, const Call& call, const Args& args) const {
    device_.launch(functions_[step], out.shape[0] * tw::moe_blocks_per_row(args.columns), &args, sizeof args,
                   call.stream);
  }

  Device& device_;
  std::vector<Function> functions_;
  Shape shape_;
  SortedProduct product_;
};

class GpuKernel final : public Kernel {
 public:
  GpuKernel(std::string_view name, const GpuTiling& tiling) : Kernel(tiling.describe(name)), tiling_(tiling) {}

  Params default_params(const Problem& problem, const DeviceInfo& device) const override {
    const Shape shape(problem, device.target);
    return tiling_.default_params(shape.up, std::max<int64_t>(shape.active_experts(), 1), device);
  }

  std::optional<std::string> why_unfit(const Problem& problem, const Params& params,
                                       const DeviceInfo& device) const override {
    return tiling_.why_unfit(Shape(problem, device.target).up, params, device.target);
  }

  std::vector<KernelSource> sources(const Problem& problem, const Params& params,
                                    const DeviceInfo& device) const override {
    const Shape shape(problem, device.target);
    std::vector<KernelSource> all = SortedProduct::sources(tiling_, shape.up, params, device.target);
    std::ranges::move(row_sources(shape, device.target), std::back_inserter(all));
    return all;
  }

  Probe probe(const Problem& problem, const Params& params, const DeviceInfo& device) const override {
    const gemm::Shape small = tiling_.probe_shape(Shape(problem, device.target).up, params, device.target);
    return {probe_problem(problem, device.target, small.m, small.n, small.k), params};
  }

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function> functions) const override {
    const Target& target = device.info().target;
    return std::make_unique<GpuLauncher>(device, functions, Shape(problem, target), tiling_.tile(params, target));
  }

 private:
  const GpuTiling& tiling_;
};

}  // namespace

const Kernel& matrix_kernel() {
  static const GpuKernel kKernel("moe_matrix", gemm::matrix_tiling());
  return kKernel;
}

const Kernel& portable_kernel() {
  static const GpuKernel kKernel("moe_portable", gemm::portable_tiling());
  return kKernel;
}

}  // namespace tilewright::moe
