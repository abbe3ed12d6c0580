#include "ops/gemm/gpu/kernel.h"

#include "ops/gemm/matrices.h"
#include "ops/gemm/operands.h"

namespace tilewright::gemm {
namespace {

class GpuLauncher final : public Launcher {
 public:
  GpuLauncher(const GpuGemm& gpu_gemm, const Shape& shape) : gemm_(gpu_gemm), shape_(shape) {}

  size_t workspace_bytes(const Sizes& bounds) const override { return gemm_.workspace_bytes(bounds[kM]); }

  void launch(const Call& call, const Sizes& sizes) const override {
    gemm_.launch(gemm_args(shape_, call, sizes[kM]), call.workspace, call.stream);
  }

 private:
  GpuGemm gemm_;
  Shape shape_;
};

}  // namespace

Workload GpuKernel::workload(const Problem& problem, const Target& target) const { return {Shape(problem, target)}; }

Problem GpuKernel::resized(const Problem& problem, const Target& target, const Shape& sizes) const {
  return with_sizes(problem, target, sizes.m, sizes.n, sizes.k);
}

std::unique_ptr<Launcher> GpuKernel::launcher(const Problem& problem, const GpuGemm& gpu_gemm, Device& device,
                                              std::span<const Function>) const {
  return std::make_unique<GpuLauncher>(gpu_gemm, Shape(problem, device.info().target));
}

}  // namespace tilewright::gemm
