#include "ops/gemm/hopper/launch.h"

#include <algorithm>

#include "ops/common/hopper_launch.h"
#include "ops/gemm/hopper/config.h"

namespace tilewright::gemm {
namespace {

struct HopperLaunch {
  void operator()(const tw::GemmArgs& gemm, Stream stream) const {
    tw::HopperGemmArgs args{.gemm = gemm,
                            .clusters = static_cast<int>(std::min<int64_t>(gemm.work_count(), max_clusters))};
    if (args.clusters == 0) return;
    add_operand_maps(args);
    if (layout.out_slots > 0 && gemm.splits.count == 1) add_out_map(args);
    device.launch(function, int64_t{args.clusters} * layout.cluster_blocks(), &args, sizeof args, stream);
  }

  void add_operand_maps(tw::HopperGemmArgs& args) const {
    const tw::GemmArgs& gemm = args.gemm;
    const auto map = [&](const tw::MatrixView& matrix, int rows, int box_rows) {
      return device.encode(panel_map(matrix.data, operands.type, gemm.k,
                                     {{rows, matrix.row_stride, box_rows}, {gemm.experts, matrix.group_stride}}));
    };
    if (!operands.gathers_a) args.a = map(gemm.a, gemm.m, layout.tile_m / layout.cluster_n);
    if (operands.gathers_b) return;
    args.b = map(gemm.b, gemm.n, layout.tile_n / layout.cluster_m);
    if (gemm.products() > 1) args.second_b = map(gemm.second.b, gemm.n, layout.tile_n / layout.cluster_m);
  }

  // No alignment is promised for `out`. Without it, the threads store.
  void add_out_map(tw::HopperGemmArgs& args) const {
    const tw::GemmArgs& gemm = args.gemm;
    TensorMapDescription map =
        panel_map(gemm.out.data, out_dtype, gemm.n,
                  {{gemm.m, gemm.out.row_stride, tw::kWaveRows}, {gemm.experts, gemm.out.group_stride}});
    map.box[0] = layout.out_box_columns();
    map.swizzle_bytes = map.box[0] * map.element_bytes;
    // A row that ends within a chunk is left to the threads too, since the self-check takes that way for it.
    args.stores_boxes = gemm.n * map.element_bytes % tw::kChunkBytes == 0 && why_unencodable(map) == nullptr;
    if (args.stores_boxes) args.out = device.encode(map);
  }

  Device& device;
  Function function;
  HopperLayout layout;
  HopperOperands operands;
  DType out_dtype;
  int64_t max_clusters;
};

}  // namespace

GpuTiling::Launch hopper_launch(const Workload& workload, const Params& params, Device& device, Function function) {
  const HopperLayout layout = HopperLayout::from(workload, params);
  return HopperLaunch{device,
                      function,
                      layout,
                      HopperOperands(workload),
                      workload.shape.out_dtype,
                      resident_clusters(layout.cluster_blocks(), params, device.info())};
}

}  // namespace tilewright::gemm
