#include "ops/gemm/matrix/multistage_tiling.h"
#include "ops/gemm/matrix_packed/config.h"

namespace tilewright::gemm {
namespace {

MatrixPackedLayout layout_of(const Workload& workload, const Params& params, const Target& target) {
  return {config_from<MatrixPackedConfig>(params), workload.shape, target};
}

class MatrixPackedTiling final : public MultistageTiling {
 public:
  Kernel::Description describe(std::string_view op) const override {
    return {kernel_name(op, Tier::matrix) + "_packed", Tier::matrix, 1, parameters_of<MatrixPackedConfig>()};
  }

  bool is_for(const tw::Format& weights) const override { return weights.is_packed(); }

  Params default_params(std::span<const Workload> workloads, const DeviceInfo& device) const override {
    return params_of(default_matrix_packed_config(workloads, device));
  }

  std::optional<double> estimated_cost(const Workload& workload, const Params& params,
                                       const DeviceInfo& device) const override {
    return estimated_cycles(layout_of(workload, params, device.target).cost(workload, device.target), workload, device);
  }

  std::optional<std::string> why_unsupported(const Workload& workload, const Params& params,
                                             const Target& target) const override {
    return layout_of(workload, params, target).why_unsupported(workload.shape, target);
  }

  KernelSource source(const Workload& workload, const Params& params, const Target& target) const override {
    const MatrixPackedLayout layout = layout_of(workload, params, target);
    // Whatever blocks_per_unit is, so that a plan's buckets share their binaries.
    Spec spec = common_spec(workload, workload.may_split_k() && layout.may_split_k);
    spec.integer("kTileM", layout.tile_m).integer("kTileN", layout.tile().n).integer("kTileK", layout.tile_k);
    spec.integer("kWavesM", layout.waves_m).integer("kWavesN", layout.waves_n).integer("kWavesK", layout.waves_k);
    spec.integer("kStages", layout.stages).integer("kSliceSteps", layout.slice_steps);
    spec.flag("kScalesAccumulators", layout.scales_accumulators).integer("kResidentBlocks", layout.min_blocks);
    spec.flag("kStreamsWeights", layout.register_staged && streams_weights(workload, params, layout.tile_m));
    return {"gemm_matrix_packed",
            "templates/gemm/matrix_packed/kernel.h",
            "gemm::MatrixPackedKernel",
            spec,
            layout.threads,
            layout.shared_bytes,
            Tier::matrix};
  }

  TileShape tile(const Workload& workload, const Params& params, const Target& target) const override {
    return layout_of(workload, params, target).tile();
  }
};

}  // namespace

const GpuTiling& matrix_packed_tiling() {
  static const MatrixPackedTiling kTiling;
  return kTiling;
}

}  // namespace tilewright::gemm
