#pragma once

#include <cstdint>

#include "engine/blueprint.h"

namespace tilewright {

// In bytes. Weights and activations that have their memory already, as mapped weights do, are not counted.
struct MemoryNeeds {
  static MemoryNeeds of(const Blueprint& blueprint, size_t workspace_bytes = 0);

  double weights = 0;
  double activations = 0;
  double page = 0;  // of the KV cache, over all layers
};

// How many of the pages that `limits` ask for fit into `fraction` of the device's memory, and into what is free of it.
// Throws `out_of_memory`, with the figures, if those would not hold one whole context.
int64_t plan_cache_pages(const MemoryNeeds& needs, const EngineLimits& limits, const DeviceInfo& device,
                         int64_t free_bytes, double fraction);

}  // namespace tilewright
