#pragma once

#include "ops/gemm/gpu/kernel_base.h"

namespace tilewright::grouped_gemm {

class GpuKernel final : public gemm::GpuKernelBase {
 public:
  using GpuKernelBase::GpuKernelBase;

 private:
  gemm::Workload workload(const Problem& problem, const Target& target) const override;
  Problem resized(const Problem& problem, const Target& target, const gemm::Shape& sizes) const override;
  std::unique_ptr<Launcher> launcher(const Problem& problem, const gemm::GpuGemm& gpu_gemm, Device& device,
                                     std::span<const Function> other_functions) const override;
};

}  // namespace tilewright::grouped_gemm
