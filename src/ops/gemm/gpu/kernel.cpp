#include <algorithm>
#include <iterator>

#include "ops/common/hopper_launch.h"
#include "ops/gemm/kernels.h"

namespace tilewright::gemm {
namespace {

class GpuKernel final : public Kernel {
 public:
  GpuKernel(const OpParts& parts, const GpuTiling& tiling)
      : Kernel(tiling.describe(parts.op)), parts_(parts), tiling_(tiling) {}

  Params default_params(const Problem& problem, const DeviceInfo& device) const override {
    return tiling_.default_params(parts_.workload(problem, device.target), device);
  }

  std::optional<double> estimated_cost(const Problem& problem, const Params& params,
                                       const DeviceInfo& device) const override {
    return tiling_.estimated_cost(parts_.workload(problem, device.target), params, device);
  }

  std::optional<std::string> why_unsupported(const Problem& problem, const Params& params,
                                             const DeviceInfo& device) const override {
    return tiling_.why_unsupported(parts_.workload(problem, device.target), params, device.target);
  }

  std::vector<KernelSource> sources(const Problem& problem, const Params& params,
                                    const DeviceInfo& device) const override {
    std::vector<KernelSource> all =
        GpuGemm::sources(tiling_, parts_.workload(problem, device.target), params, device.target);
    if (parts_.other_sources != nullptr)
      std::ranges::move(parts_.other_sources(problem, device.target), std::back_inserter(all));
    return all;
  }

  // Sizes that reach every path: several tiles each way, several scale blocks, two splits, and ragged edges.
  SelfCheckCase self_check_case(const Problem& problem, const Params& params, const DeviceInfo& device) const override {
    Shape shape = parts_.workload(problem, device.target).shape;
    const TileShape tile = tiling_.tile(params, device.target);
    const int depth = SplitK::is_enabled(shape, tile) ? 2 * SplitK(shape, tile, device.compute_units).min_length()
                                                      : std::max(tile.k * tile.stages, shape.scale_block());
    shape.m = tile.m + 3;
    const bool whole_chunks = tiling_.has_tma_epilogue() && shape.n % 8 == 0;
    shape.n = std::max(tile.n, shape.scale_block()) + (whole_chunks ? 24 : 19);
    shape.k = shape.aligned(depth + 21);
    SelfCheckCase check{parts_.with_sizes(problem, device.target, shape.m, shape.n, shape.k), params};
    crowd_persistent_kernel(check.params);
    return check;
  }

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function> functions) const override {
    const GpuGemm gpu_gemm(tiling_, parts_.workload(problem, device.info().target), params, device, functions);
    return parts_.gpu_launcher(problem, gpu_gemm, device, functions);
  }

 private:
  OpParts parts_;
  const GpuTiling& tiling_;
};

}  // namespace

std::vector<const Kernel*> kernels_of(const OpParts& parts) {
  static std::vector<std::unique_ptr<Kernel>> of_all_ops;
  std::vector<const Kernel*> kernels;
  for (const GpuTiling* tiling : all_tilings()) {
    kernels.push_back(of_all_ops.emplace_back(std::make_unique<GpuKernel>(parts, *tiling)).get());
  }
  kernels.push_back(of_all_ops.emplace_back(simd_kernel(parts)).get());
  return kernels;
}

}  // namespace tilewright::gemm
