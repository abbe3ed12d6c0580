#include "ops/gemm/gpu/kernel_base.h"

#include <algorithm>
#include <iterator>

#include "ops/common/hopper_launch.h"

namespace tilewright::gemm {

Params ProductKernel::default_params(const Problem& problem, const DeviceInfo& device) const {
  return tiling_.default_params(workload(problem, device.target), device);
}

std::optional<double> ProductKernel::estimated_cost(const Problem& problem, const Params& params,
                                                    const DeviceInfo& device) const {
  return tiling_.estimated_cost(workload(problem, device.target), params, device);
}

std::optional<std::string> ProductKernel::why_unsupported(const Problem& problem, const Params& params,
                                                          const DeviceInfo& device) const {
  return tiling_.why_unsupported(workload(problem, device.target), params, device.target);
}

std::vector<KernelSource> ProductKernel::sources(const Problem& problem, const Params& params,
                                                 const DeviceInfo& device) const {
  std::vector<KernelSource> all = Product::sources(tiling_, workload(problem, device.target), params, device.target);
  std::ranges::move(other_sources(problem, device.target), std::back_inserter(all));
  return all;
}

// Sizes that reach every path: several tiles each way, several blocks of scales, two splits, and ragged edges.
SelfCheckCase ProductKernel::self_check_case(const Problem& problem, const Params& params,
                                             const DeviceInfo& device) const {
  Shape shape = workload(problem, device.target).shape;
  const GpuTiling::Tile tile = tiling_.tile(params, device.target);
  const int block = shape.scaled() ? shape.block : 0;
  const int blocks_per_unit = SplitRule::blocks_per_unit(shape, params);
  const int depth = blocks_per_unit > 0 ? 2 * SplitRule(shape, tile, blocks_per_unit, device.compute_units).min_length()
                                        : std::max(tile.step * tile.stages, block);
  shape.m = tile.rows + 3;
  const bool whole_chunks = tiling_.stores_whole_chunks() && shape.n % 8 == 0;
  shape.n = std::max(tile.columns, block) + (whole_chunks ? 24 : 19);
  shape.k = shape.aligned(depth + 21);
  SelfCheckCase check{resized(problem, device.target, shape), params};
  crowd_persistent_kernel(check.params);
  return check;
}

std::unique_ptr<Launcher> ProductKernel::bind(const Problem& problem, const Params& params, Device& device,
                                              std::span<const Function> functions) const {
  const Product product(tiling_, workload(problem, device.info().target), params, device, functions);
  return launcher(problem, product, device, functions);
}

}  // namespace tilewright::gemm
