#include "ops/gemm/gpu/tiling.h"

namespace tilewright::gemm {

GpuTiling::Launch GpuTiling::bind(const Workload&, const Params&, Device& device, Function function) const {
  return [&device, function](const tw::GemmArgs& args, Stream stream) {
    device.launch(function, args.work_count(), &args, sizeof args, stream);
  };
}

Spec GpuTiling::common_spec(const Workload& workload) {
  const Shape& shape = workload.shape;
  Spec spec;
  spec.type("In", shape.dtype).type("Out", shape.out_dtype).integer("kAlign", shape.align);
  spec.integer("kGrouping", workload.grouping).integer("kBlock", shape.scaled() ? shape.block : 0);
  return spec;
}

std::vector<const GpuTiling*> all_tilings() { return {&hopper_tiling(), &matrix_tiling(), &portable_tiling()}; }

}  // namespace tilewright::gemm
