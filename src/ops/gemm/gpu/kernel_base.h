#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "ops/gemm/gpu/gemm.h"

namespace tilewright::gemm {

// What the GPU kernels of `gemm`, `grouped_gemm` and `moe` share, on every tier.
class GpuKernelBase : public Kernel {
 public:
  GpuKernelBase(std::string_view op, const GpuTiling& tiling) : Kernel(tiling.describe(op)), tiling_(tiling) {}

  Params default_params(const Problem& problem, const DeviceInfo& device) const final;
  std::optional<double> estimated_cost(const Problem& problem, const Params& params,
                                       const DeviceInfo& device) const final;
  std::optional<std::string> why_unsupported(const Problem& problem, const Params& params,
                                             const DeviceInfo& device) const final;
  std::vector<KernelSource> sources(const Problem& problem, const Params& params, const DeviceInfo& device) const final;
  SelfCheckCase self_check_case(const Problem& problem, const Params& params, const DeviceInfo& device) const final;
  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function> functions) const final;

 private:
  // The GEMM that the config is chosen for.
  virtual Workload workload(const Problem& problem, const Target& target) const = 0;
  // The problem in which that GEMM has about these sizes.
  virtual Problem resized(const Problem& problem, const Target& target, const Shape& sizes) const = 0;
  virtual std::vector<KernelSource> other_sources(const Problem&, const Target&) const { return {}; }
  virtual std::unique_ptr<Launcher> launcher(const Problem& problem, const GpuGemm& gpu_gemm, Device& device,
                                             std::span<const Function> other_functions) const = 0;

  const GpuTiling& tiling_;
};

// An op's whole list of kernels. Call it once for each op.
template <class OpKernel>
std::vector<const Kernel*> kernels_of(std::string_view op, const Kernel& simd) {
  static std::deque<OpKernel> gpu_kernels;
  std::vector<const Kernel*> all;
  for (const GpuTiling* tiling : all_tilings()) all.push_back(&gpu_kernels.emplace_back(op, *tiling));
  all.push_back(&simd);
  return all;
}

}  // namespace tilewright::gemm
