#include "ops/gemm/gpu_tiling.h"

#include <algorithm>

namespace tilewright::gemm {

Shape GpuTiling::probe_shape(Shape shape, const Params& params, const Target& target) const {
  const Tile size = tile(params, target);
  const int block = shape.scaled() ? shape.block : 0;
  shape.m = size.rows + 3;
  shape.n = std::max(size.columns, block) + 19;
  shape.k = shape.aligned(std::max(size.depth, block) + 21);
  return shape;
}

Spec GpuTiling::common_spec(const Shape& shape, tw::Grouping grouping) {
  Spec spec;
  spec.type("In", shape.dtype).type("Out", shape.out_dtype).integer("kAlign", shape.align);
  spec.integer("kGrouping", grouping).integer("kBlock", shape.scaled() ? shape.block : 0);
  return spec;
}

int64_t GpuTiling::typical_rows(const Shape& shape) {
  constexpr int64_t kDeterministicRows = 32;
  return shape.deterministic ? kDeterministicRows : std::max<int64_t>(shape.m, 1);
}

}  // namespace tilewright::gemm
