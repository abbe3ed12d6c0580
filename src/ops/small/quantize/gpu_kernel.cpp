#include "ops/small/quantize/shape.h"
#include "ops/small/quantize/spans.h"

namespace tilewright::quantize {
namespace {

class SpanLauncher final : public Launcher {
 public:
  SpanLauncher(Shape shape, Device& device, Function function)
      : shape_(std::move(shape)), device_(device), function_(function) {}

  size_t workspace_bytes(const Sizes&) const override { return span_workspace_bytes(shape_.scaling); }

  void launch(const Call& call, const Sizes& sizes) const override {
    for_each_span_launch(span_args(shape_.args(call, sizes), small::kThreads, shape_.block), call.workspace,
                         [&](const tw::quantize::SpanArgs& args) {
                           device_.launch(function_, args.blocks, &args, sizeof args, call.stream);
                         });
  }

 private:
  Shape shape_;
  Device& device_;
  Function function_;
};

class GpuKernel final : public Kernel {
 public:
  GpuKernel() : Kernel({kernel_name("quantize", Tier::portable), Tier::portable, 1, {}}) {}

  Params default_params(const Problem&, const DeviceInfo&) const override { return {}; }

  std::vector<KernelSource> sources(const Problem& problem, const Params& params,
                                    const DeviceInfo& device) const override {
    const Shape shape(problem, device.target);
    if (!shape.takes_spans()) return blocks_.sources(problem, params, device);
    Spec spec;
    spec.type("T", shape.dtype).type("Code", shape.code_dtype).integer("kAlign", shape.block_align());
    return {{std::string(name()), "templates/small/quantize_spans.h", "quantize::SpanKernel", spec, small::kThreads,
             tw::kReductionBytes}};
  }

  SelfCheckCase self_check_case(const Problem& problem, const Params& params, const DeviceInfo&) const override {
    return {Shape::self_check_problem(problem), params};
  }

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function> functions) const override {
    Shape shape(problem, device.info().target);
    if (!shape.takes_spans()) return blocks_.bind(problem, params, device, functions);
    return std::make_unique<SpanLauncher>(std::move(shape), device, functions[0]);
  }

 private:
  small::ShapeKernel<Shape> blocks_{"quantize", Tier::portable};
};

}  // namespace

const Kernel& gpu_kernel() {
  static const GpuKernel kKernel;
  return kKernel;
}

}  // namespace tilewright::quantize
