#include "ops/gemm/gpu/kernel.h"

#include "ops/gemm/matrices.h"
#include "ops/gemm/operands.h"

namespace tilewright::gemm {
namespace {

class GpuLauncher final : public Launcher {
 public:
  GpuLauncher(const Product& product, const Shape& shape) : product_(product), shape_(shape) {}

  size_t workspace_bytes(const Sizes& bounds) const override { return product_.workspace_bytes(bounds[kM]); }

  void launch(const Call& call, const Sizes& sizes) const override {
    product_.multiply(product_args(shape_, call, sizes[kM]), call.workspace, call.stream);
  }

 private:
  Product product_;
  Shape shape_;
};

}  // namespace

Workload GpuKernel::workload(const Problem& problem, const Target& target) const { return {Shape(problem, target)}; }

Problem GpuKernel::resized(const Problem& problem, const Target& target, const Shape& sizes) const {
  return with_sizes(problem, target, sizes.m, sizes.n, sizes.k);
}

std::unique_ptr<Launcher> GpuKernel::launcher(const Problem& problem, const Product& product, Device& device,
                                              std::span<const Function>) const {
  return std::make_unique<GpuLauncher>(product, Shape(problem, device.info().target));
}

}  // namespace tilewright::gemm
