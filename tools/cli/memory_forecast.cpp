#include "tools/cli/memory_forecast.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "engine/run/model_runner.h"
#include "plan/expected_workspace.h"

namespace tilewright::cli {
namespace {

std::vector<RankPlan> plan_ranks(const ModelConfig& config, const DeviceInfo& device, const Deployment& deployment) {
  ConfigDatabase configs;
  std::map<std::string, size_t> workspaces;
  std::vector<RankPlan> plans;
  for (int64_t rank = 0; rank < deployment.parallelism.tp_size; ++rank) {
    const RankModel rank_model(config, deployment.limits_of_serve(device.platform, config.context),
                               {device, deployment.parallelism, rank});
    size_t workspace = 0;
    for (const Operation& operation : rank_model.builder.operations()) {
      const auto [known, is_new] = workspaces.try_emplace(operation.problem.line());
      if (is_new) known->second = expected_workspace_bytes(operation.problem, device, configs);
      workspace = std::max(workspace, known->second);
    }
    plans.push_back(
        {MemoryNeeds::of(rank_model.builder, workspace), rank_model.builder.limits(), rank_model.builder.pools()});
  }
  return plans;
}

}  // namespace

MemoryForecast MemoryForecast::of(const ModelConfig& config, const DeviceInfo& device, const Deployment& deployment,
                                  const MemoryBudget& budget) {
  const auto pools_of = [&](const RankPlan& plan) {
    return fitting_pools(plan.needs, plan.wanted, plan.limits, budget);
  };
  MemoryForecast forecast{.ranks = plan_ranks(config, device, deployment)};
  forecast.tightest = std::ranges::min(forecast.ranks, {}, [&](const RankPlan& plan) { return pools_of(plan).pages; });
  forecast.pools = pools_of(forecast.tightest);
  for (const RankPlan& plan : forecast.ranks)
    forecast.pools.states = std::min(forecast.pools.states, pools_of(plan).states);
  return forecast;
}

Deployment with_fitting_context(const ModelConfig& config, const DeviceInfo& device, Deployment deployment,
                                MemoryBudget budget) {
  // A kernel that fails its self-check may give way to one with a larger workspace.
  constexpr double kPlannedShare = 0.997;
  // Each try lays out the model on every rank, so the search ends within one part in this many.
  constexpr int64_t kPrecision = 64;
  if (!deployment.wants_longest_context) return deployment;
  budget.total *= kPlannedShare;
  budget.free *= kPlannedShare;
  const EngineLimits longest = deployment.limits_of_serve(device.platform, config.context);
  const auto fits = [&](int64_t context) {
    deployment.context = context;
    return MemoryForecast::of(config, device, deployment, budget).fits();
  };
  if (fits(longest.context)) return deployment;
  int64_t fitting_pages = 1, too_many = longest.pages_for(longest.context);
  while (too_many - fitting_pages > std::max<int64_t>(1, fitting_pages / kPrecision)) {
    const int64_t pages = std::midpoint(fitting_pages, too_many);
    (fits(pages * longest.page) ? fitting_pages : too_many) = pages;
  }
  deployment.context = std::min(fitting_pages * longest.page, longest.context);
  return deployment;
}

}  // namespace tilewright::cli
