#include "ops/gemm/gpu/tiling.h"
#include "ops/gemm/portable/config.h"
#include "templates/gemm/portable/args.h"

namespace tilewright::gemm {
namespace {

class PortableTiling final : public GpuTiling {
 public:
  Kernel::Description describe(std::string_view op) const override {
    return {kernel_name(op, Tier::portable), Tier::portable, 2, parameters_of<PortableConfig>()};
  }

  bool is_for(const tw::Format&) const override { return true; }

  Params default_params(std::span<const Workload> workloads, const DeviceInfo&) const override {
    return params_of(default_portable_config(workloads.front()));
  }

  KernelSource source(const Workload& workload, const Params& params, const Target& target) const override {
    const auto config = config_from<PortableConfig>(params);
    const TileShape sums = tile(workload, params, target);
    return {"gemm_portable",
            "templates/gemm/portable/kernel.h",
            "gemm::PortableKernel",
            common_spec(workload, false).integer("kRows", config.rows).integer("kColumns", config.columns),
            config.waves * target.wave_size,
            sums.m * sums.n * workload.shape.projections() * size_of(DType::fp32)};
  }

  TileShape tile(const Workload& workload, const Params& params, const Target& target) const override {
    const auto config = config_from<PortableConfig>(params);
    const tw::gemm::PortableLayout layout{weight_format(workload.shape), config.columns};
    return {config.rows, layout.tile_n(config.waves, workload.shape.out_block()), layout.tile_k(target.wave_size), 1};
  }
};

}  // namespace

const GpuTiling& portable_tiling() {
  static const PortableTiling kTiling;
  return kTiling;
}

}  // namespace tilewright::gemm
