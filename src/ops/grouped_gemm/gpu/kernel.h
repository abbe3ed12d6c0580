#pragma once

#include "ops/gemm/gpu/kernel_base.h"

namespace tilewright::grouped_gemm {

class GpuKernel final : public gemm::ProductKernel {
 public:
  using ProductKernel::ProductKernel;

 private:
  gemm::Workload workload(const Problem& problem, const Target& target) const override;
  Problem resized(const Problem& problem, const Target& target, const gemm::Shape& sizes) const override;
  std::unique_ptr<Launcher> launcher(const Problem& problem, const gemm::Product& product, Device& device,
                                     std::span<const Function> other_functions) const override;
};

}  // namespace tilewright::grouped_gemm
