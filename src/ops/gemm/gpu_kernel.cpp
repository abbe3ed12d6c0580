#include "ops/gemm/gpu_kernel.h"

#include "ops/gemm/gpu_tiling.h"
#include "ops/gemm/matrices.h"
#include "ops/gemm/operands.h"

namespace tilewright::gemm {
namespace {

class GpuLauncher final : public Launcher {
 public:
  GpuLauncher(Device& device, Function function, const Shape& shape, GpuTiling::Tile tile)
      : device_(device), function_(function), shape_(shape), tile_(tile) {}

  void launch(const Call& call, const Sizes& sizes) const override {
    tw::GemmArgs args = product_args(shape_, call, sizes[kM]);
    args.row_tiles = static_cast<int>(ceil_div(args.m, tile_.rows));
    device_.launch(function_, tile_.blocks(args), &args, sizeof args, call.stream);
  }

 private:
  Device& device_;
  Function function_;
  Shape shape_;
  GpuTiling::Tile tile_;
};

class GpuKernel final : public Kernel {
 public:
  GpuKernel(std::string_view name, const GpuTiling& tiling) : Kernel(tiling.describe(name)), tiling_(tiling) {}

  Params default_params(const Problem& problem, const DeviceInfo& device) const override {
    return tiling_.default_params(Shape(problem, device.target), 1, device);
  }

  std::optional<std::string> why_unfit(const Problem& problem, const Params& params,
                                       const DeviceInfo& device) const override {
    return tiling_.why_unfit(Shape(problem, device.target), params, device.target);
  }

  std::vector<KernelSource> sources(const Problem& problem, const Params& params,
                                    const DeviceInfo& device) const override {
    return {tiling_.source(Shape(problem, device.target), tw::kOneGroup, params, device.target)};
  }

  Probe probe(const Problem& problem, const Params& params, const DeviceInfo& device) const override {
    const Shape small = tiling_.probe_shape(Shape(problem, device.target), params, device.target);
    return {with_sizes(problem, device.target, small.m, small.n, small.k), params};
  }

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function> functions) const override {
    const Target& target = device.info().target;
    return std::make_unique<GpuLauncher>(device, functions[0], Shape(problem, target), tiling_.tile(params, target));
  }

 private:
  const GpuTiling& tiling_;
};

}  // namespace

const Kernel& matrix_kernel() {
  static const GpuKernel kKernel("gemm_matrix", matrix_tiling());
  return kKernel;
}

const Kernel& portable_kernel() {
  static const GpuKernel kKernel("gemm_portable", portable_tiling());
  return kKernel;
}

}  // namespace tilewright::gemm
