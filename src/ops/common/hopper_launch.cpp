#include "ops/common/hopper_launch.h"

#include <algorithm>

#include "templates/arch/cuda/warpgroup.h"

namespace tilewright {
namespace {

constexpr const char* kMaxClusters = "max_clusters";

}  // namespace

TensorMapDescription panel_map(const void* base, DType dtype, int64_t row_length,
                               std::initializer_list<MapDimension> outer) {
  constexpr int64_t kAnyValidStride = 16;
  const int element = size_of(dtype);
  TensorMapDescription map{.base = base,
                           .element_bytes = element,
                           .rank = 4,
                           .sizes = {row_length, 1, 1, 1},
                           .strides = {0, kAnyValidStride, kAnyValidStride, kAnyValidStride},
                           .box = {tw::kPanelRowBytes / element, 1, 1, 1},
                           .swizzle_bytes = tw::kPanelRowBytes};
  for (size_t dim = 1; const MapDimension& each : outer) {
    map.sizes[dim] = each.size;
    map.box[dim] = each.box;
    // Frameworks leave anything in the stride of a single entry.
    if (each.size > 1) map.strides[dim] = each.stride;
    ++dim;
  }
  return map;
}

int64_t resident_clusters(int cluster_blocks, const Params& params, const DeviceInfo& device) {
  const auto limit = params.find(kMaxClusters);
  return limit != params.end() ? limit->second : std::max(device.compute_units / cluster_blocks, 1);
}

void crowd_persistent_kernel(Params& params) { params[kMaxClusters] = 2; }

}  // namespace tilewright
