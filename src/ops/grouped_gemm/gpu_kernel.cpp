#include "ops/grouped_gemm/gpu_kernel.h"

#include <algorithm>

#include "ops/gemm/matrices.h"
#include "ops/gemm/sorted_product.h"
#include "ops/grouped_gemm/operands.h"
#include "ops/grouped_gemm/shape.h"

namespace tilewright::grouped_gemm {
namespace {

using gemm::GpuTiling;
using gemm::SortedProduct;

class MaskedLauncher final : public Launcher {
 public:
  MaskedLauncher(Device& device, Function function, const Shape& shape, GpuTiling::Tile tile)
      : device_(device), function_(function), product_(shape.product), experts_(shape.experts()), tile_(tile) {}

  void launch(const Call& call, const Sizes& sizes) const override {
    tw::GemmArgs args = gemm::product_args(product_, call, sizes[kRows]);
    args.row_counts = call.data<int>(kRowCounts);
    args.row_tiles = static_cast<int>(experts_ * ceil_div(args.m, tile_.rows));
    device_.launch(function_, tile_.blocks(args), &args, sizeof args, call.stream);
  }

 private:
  Device& device_;
  Function function_;
  gemm::Shape product_;
  int experts_;
  GpuTiling::Tile tile_;
};

class ContiguousLauncher final : public Launcher {
 public:
  ContiguousLauncher(const SortedProduct& sorted, const gemm::Shape& product) : sorted_(sorted), product_(product) {}

  size_t workspace_bytes(const Sizes& bounds) const override { return sorted_.workspace_bytes(bounds[kRows]); }

  void launch(const Call& call, const Sizes& sizes) const override {
    tw::GemmArgs args = gemm::product_args(product_, call, sizes[kRows]);
    args.sorted = sorted_.sort(call[kRowExperts], call.workspace, call.stream);
    sorted_.multiply(args, call.stream);
  }

 private:
  SortedProduct sorted_;
  gemm::Shape product_;
};

class GpuKernel final : public Kernel {
 public:
  GpuKernel(std::string_view name, const GpuTiling& tiling) : Kernel(tiling.describe(name)), tiling_(tiling) {}

  Params default_params(const Problem& problem, const DeviceInfo& device) const override {
    const Shape shape(problem, device.target);
    return tiling_.default_params(shape.product, std::max<int64_t>(shape.active_experts(), 1), device);
  }

  std::optional<std::string> why_unfit(const Problem& problem, const Params& params,
                                       const DeviceInfo& device) const override {
    return tiling_.why_unfit(Shape(problem, device.target).product, params, device.target);
  }

  std::vector<KernelSource> sources(const Problem& problem, const Params& params,
                                    const DeviceInfo& device) const override {
    const Shape shape(problem, device.target);
    if (shape.masked) return {tiling_.source(shape.product, tw::kMaskedGroups, params, device.target)};
    return SortedProduct::sources(tiling_, shape.product, params, device.target);
  }

  Probe probe(const Problem& problem, const Params& params, const DeviceInfo& device) const override {
    const gemm::Shape small = tiling_.probe_shape(Shape(problem, device.target).product, params, device.target);
    return {probe_problem(problem, device.target, small.m, small.n, small.k), params};
  }

  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function> functions) const override {
    const Shape shape(problem, device.info().target);
    const GpuTiling::Tile tile = tiling_.tile(params, device.info().target);
    if (shape.masked) return std::make_unique<MaskedLauncher>(device, functions[0], shape, tile);
    return std::make_unique<ContiguousLauncher>(SortedProduct(device, functions, tile, 0, shape.experts()),
                                                shape.product);
  }

 private:
  const GpuTiling& tiling_;
};

}  // namespace

const Kernel& matrix_kernel() {
  static const GpuKernel kKernel("grouped_gemm_matrix", gemm::matrix_tiling());
  return kKernel;
}

const Kernel& portable_kernel() {
  static const GpuKernel kKernel("grouped_gemm_portable", gemm::portable_tiling());
  return kKernel;
}

}  // namespace tilewright::grouped_gemm
