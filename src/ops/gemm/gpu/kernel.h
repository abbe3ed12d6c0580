#pragma once

#include "ops/gemm/gpu/kernel_base.h"

namespace tilewright::gemm {

class GpuKernel final : public GpuKernelBase {
 public:
  using GpuKernelBase::GpuKernelBase;

 private:
  Workload workload(const Problem& problem, const Target& target) const override;
  Problem resized(const Problem& problem, const Target& target, const Shape& sizes) const override;
  std::unique_ptr<Launcher> launcher(const Problem& problem, const GpuGemm& gpu_gemm, Device& device,
                                     std::span<const Function> other_functions) const override;
};

}  // namespace tilewright::gemm
