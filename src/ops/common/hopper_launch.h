#pragma once

#include <cstdint>
#include <initializer_list>

#include "backends/tensor_map.h"
#include "core/config.h"
#include "core/device_info.h"
#include "core/dtype.h"

// What the launches of the hopper tier share.
namespace tilewright {

// A dimension of a tensor, other than its dense one.
struct MapDimension {
  int64_t size;
  int64_t stride;  // in bytes
  int box = 1;
};

// A map of four dimensions whose boxes are panels (templates/pipeline/tma_tile.h). Those that `outer` leaves out have
// size 1.
TensorMapDescription panel_map(const void* base, DType dtype, int64_t row_length,
                               std::initializer_list<MapDimension> outer);

// The most clusters that a persistent kernel starts: as many as run at once.
int64_t resident_clusters(int cluster_blocks, const Params& params, const DeviceInfo& device);

// Gives a self-check so few clusters that each serves several work tiles. Other tiers ignore it.
void crowd_persistent_kernel(Params& params);

}  // namespace tilewright
