#include "ops/gemm/gpu/tiling.h"

namespace tilewright::gemm {
namespace {

class PortableTiling final : public GpuTiling {
 public:
  Kernel::Description describe(std::string_view op) const override {
    return {kernel_name(op, Tier::portable),
            Tier::portable,
            1,
            {{"rows", {1, 2, 4, 8}}, {"columns", {1, 2, 4, 8}}, {"waves", {1, 2, 4, 8}}}};
  }

  Params default_params(const Workload& workload, const DeviceInfo&) const override {
    const bool few_rows = workload.typical_rows() <= 2;
    return {{"rows", few_rows ? 2 : 8}, {"columns", few_rows ? 2 : 4}, {"waves", 4}};
  }

  bool takes_second_product() const override { return true; }

  KernelSource source(const Workload& workload, const Params& params, const Target& target) const override {
    Spec spec = common_spec(workload);
    spec.integer("kRows", params.at("rows")).integer("kColumns", params.at("columns"));
    return {"gemm_portable", "templates/gemm/portable/kernel.h", "GemmPortable", spec,
            static_cast<int>(params.at("waves")) * target.wave_size};
  }

  Tile tile(const Params& params, const Target& target) const override {
    constexpr int kElementsPerLane = 8;
    return {static_cast<int>(params.at("rows")), static_cast<int>(params.at("columns") * params.at("waves")),
            kElementsPerLane * target.wave_size, 1};
  }
};

}  // namespace

const GpuTiling& portable_tiling() {
  static const PortableTiling kTiling;
  return kTiling;
}

}  // namespace tilewright::gemm
