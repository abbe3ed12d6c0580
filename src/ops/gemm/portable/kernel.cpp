#include "ops/gemm/gpu/tiling.h"
#include "ops/gemm/portable/config.h"

namespace tilewright::gemm {
namespace {

class PortableTiling final : public GpuTiling {
 public:
  Kernel::Description describe(std::string_view op) const override {
    return {kernel_name(op, Tier::portable), Tier::portable, 1, parameters_of<PortableConfig>()};
  }

  Params default_params(const Workload& workload, const DeviceInfo&) const override {
    return params_of(default_portable_config(workload));
  }

  KernelSource source(const Workload& workload, const Params& params, const Target& target) const override {
    const auto config = config_from<PortableConfig>(params);
    return {"gemm_portable", "templates/gemm/portable/kernel.h", "gemm::PortableKernel",
            common_spec(workload).integer("kRows", config.rows).integer("kColumns", config.columns),
            config.waves * target.wave_size};
  }

  TileShape tile(const Params& params, const Target& target) const override {
    constexpr int kElementsPerLane = 8;
    const auto config = config_from<PortableConfig>(params);
    return {config.rows, config.columns * config.waves, kElementsPerLane * target.wave_size, 1};
  }
};

}  // namespace

const GpuTiling& portable_tiling() {
  static const PortableTiling kTiling;
  return kTiling;
}

}  // namespace tilewright::gemm
