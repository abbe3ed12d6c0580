#include "ops/gemm/gpu/kernel_base.h"

#include <algorithm>
#include <iterator>

#include "ops/common/hopper_launch.h"

namespace tilewright::gemm {

Params GpuKernelBase::default_params(const Problem& problem, const DeviceInfo& device) const {
  return tiling_.default_params(workload(problem, device.target), device);
}

std::optional<double> GpuKernelBase::estimated_cost(const Problem& problem, const Params& params,
                                                    const DeviceInfo& device) const {
  return tiling_.estimated_cost(workload(problem, device.target), params, device);
}

std::optional<std::string> GpuKernelBase::why_unsupported(const Problem& problem, const Params& params,
                                                          const DeviceInfo& device) const {
  return tiling_.why_unsupported(workload(problem, device.target), params, device.target);
}

std::vector<KernelSource> GpuKernelBase::sources(const Problem& problem, const Params& params,
                                                 const DeviceInfo& device) const {
  std::vector<KernelSource> all = GpuGemm::sources(tiling_, workload(problem, device.target), params, device.target);
  std::ranges::move(other_sources(problem, device.target), std::back_inserter(all));
  return all;
}

// Sizes that reach every path: several tiles each way, several scale blocks, two splits, and ragged edges.
SelfCheckCase GpuKernelBase::self_check_case(const Problem& problem, const Params& params,
                                             const DeviceInfo& device) const {
  Shape shape = workload(problem, device.target).shape;
  const TileShape tile = tiling_.tile(params, device.target);
  const int depth = SplitK::is_enabled(shape, tile) ? 2 * SplitK(shape, tile, device.compute_units).min_length()
                                                    : std::max(tile.k * tile.stages, shape.scale_block());
  shape.m = tile.m + 3;
  const bool whole_chunks = tiling_.has_tma_epilogue() && shape.n % 8 == 0;
  shape.n = std::max(tile.n, shape.scale_block()) + (whole_chunks ? 24 : 19);
  shape.k = shape.aligned(depth + 21);
  SelfCheckCase check{resized(problem, device.target, shape), params};
  crowd_persistent_kernel(check.params);
  return check;
}

std::unique_ptr<Launcher> GpuKernelBase::bind(const Problem& problem, const Params& params, Device& device,
                                              std::span<const Function> functions) const {
  const GpuGemm gpu_gemm(tiling_, workload(problem, device.info().target), params, device, functions);
  return launcher(problem, gpu_gemm, device, functions);
}

}  // namespace tilewright::gemm
