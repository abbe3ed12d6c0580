#pragma once

#include <cstdint>
#include <vector>

#include "engine/models/model.h"
#include "engine/run/memory_plan.h"

namespace tilewright::cli {

struct RankPlan {
  MemoryNeeds needs;
  EngineLimits limits;
  CachePools wanted;
};

// The memory that `serve` would plan, from config.json alone.
struct MemoryForecast {
  static MemoryForecast of(const ModelConfig& config, const DeviceInfo& device, const Deployment& deployment,
                           const MemoryBudget& budget);

  int64_t cache_tokens() const { return pools.tokens(tightest.limits); }
  bool fits() const { return cache_tokens() >= tightest.limits.context; }

  std::vector<RankPlan> ranks;  // of one replica
  RankPlan tightest;
  CachePools pools;  // that every rank has room for
};

// For `--context auto`: the deployment with the model's whole context, or else with about the longest that fits.
Deployment with_fitting_context(const ModelConfig& config, const DeviceInfo& device, Deployment deployment,
                                MemoryBudget budget);

}  // namespace tilewright::cli
