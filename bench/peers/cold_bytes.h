#pragma once

#include <algorithm>
#include <cstdint>

#include "core/device_info.h"

namespace tilewright::peers {

// After this much traffic, the caches hold nothing from before it.
inline int64_t cold_bytes(const DeviceInfo& device) {
  if (device.platform == Platform::cpu) return 2 * device.last_level_cache_bytes;
  // An MI300 has 256 MiB of cache behind the L2 that it reports.
  return std::max(4 * device.last_level_cache_bytes, int64_t{512} << 20);
}

}  // namespace tilewright::peers
