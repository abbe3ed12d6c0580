#include "ops/gemm/simd_kernel.h"

#include "ops/gemm/operands.h"
#include "ops/gemm/shape.h"
#include "ops/gemm/simd_multiplier.h"

namespace tilewright::gemm {
namespace {

class SimdLauncher final : public Launcher {
 public:
  SimdLauncher(const Shape& shape, const Params& params, const DeviceInfo& device)
      : shape_(shape), multiplier_(params, shape.deterministic, device) {}

  size_t workspace_bytes(const Sizes& bounds) const override {
    return multiplier_.workspace_bytes(bounds[kM], shape_.k);
  }

  void launch(const Call& call, const Sizes&) const override {
    simd::Product product{.a = call[kA], .b = call[kB], .out = call[kOut], .block = shape_.block};
    if (shape_.scaled()) {
      product.a_scales = call[kAScales];
      product.b_scales = call[kBScales];
    }
    multiplier_.multiply(product, call.workspace);
  }

 private:
  Shape shape_;
  simd::Multiplier multiplier_;
};

class SimdKernel final : public Kernel {
 public:
  SimdKernel() : Kernel({"gemm_simd", Tier::simd, 1, simd::Multiplier::parameters()}) {}

  Params default_params(const Problem& problem, const DeviceInfo& device) const override {
    const Shape shape(problem, device.target);
    return simd::Multiplier::default_params(shape.m, shape.n, shape.dtype, device);
  }

  std::optional<std::string> why_unfit(const Problem& problem, const Params& params,
                                       const DeviceInfo& device) const override {
    return simd::Multiplier::why_unfit(params, Shape(problem, device.target).dtype, device);
  }

  Probe probe(const Problem& problem, const Params& params, const DeviceInfo& device) const override {
    const auto run = simd::Multiplier::small_run(params, problem.integer("m"));
    return {with_sizes(problem, device.target, run.m, run.n, run.k), run.params};
  }

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function>) const override {
    return std::make_unique<SimdLauncher>(Shape(problem, device.info().target), params, device.info());
  }
};

}  // namespace

const Kernel& simd_kernel() {
  static const SimdKernel kKernel;
  return kKernel;
}

}  // namespace tilewright::gemm
