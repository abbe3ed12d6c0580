#pragma once

#include <cstdint>
#include <string>

#include "engine/run/model_builder.h"

namespace tilewright {

// In bytes. Weights and activations that have their memory already, as mapped weights do, are not counted.
struct MemoryNeeds {
  static MemoryNeeds of(const ModelBuilder& builder, size_t workspace_bytes = 0);

  double weights = 0;
  double activations = 0;  // the workspace included
  double page = 0;         // of the KV cache, over all layers
};

// What one rank may use of a device.
struct MemoryBudget {
  double bytes() const;

  std::string device;
  double total = 0, free = 0;
  double fraction = 1;  // of the total
  int64_t sharers = 1;  // the ranks that divide it
};

// How many of the pages that `limits` ask for fit into the budget. It may be too few for a context.
int64_t fitting_pages(const MemoryNeeds& needs, const EngineLimits& limits, const MemoryBudget& budget);
// As that, but throws `out_of_memory`, with the figures, if they would not hold one whole context.
int64_t plan_cache_pages(const MemoryNeeds& needs, const EngineLimits& limits, const MemoryBudget& budget);

// Like "3.13 MB" or "1.28 GB".
std::string in_units(double bytes);

}  // namespace tilewright
