#include "tools/cli/report/dry_run.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "backends/cpu/machine.h"
#include "backends/open_device.h"
#include "engine/run/memory_plan.h"
#include "engine/run/model_problems.h"
#include "engine/run/model_runner.h"
#include "plan/expected_workspace.h"
#include "tools/cli/report/output.h"

namespace tilewright::cli {
namespace {

constexpr double kGigabyte = 1e9;

struct RankPlan {
  MemoryNeeds needs;
  EngineLimits limits;
  CachePools wanted;
};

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

// Of those that have matrix units, since their kernels' workspaces are what a large model meets.
DeviceInfo card_nearest_in_memory(double gigabytes) {
  const auto distance = [&](const Target& target) {
    return std::pair(!target.supports(Tier::matrix), std::abs(target.memory_gib - gigabytes));
  };
  return describe_gpu(std::ranges::min_element(known_targets(), {}, distance)->arch);
}

DeviceInfo planned_device(const std::string& device, double gigabytes) {
  const DeviceInfo present = open_device(device)->info();
  const bool means_a_gpu = gigabytes != 0 && device.empty() && present.platform == Platform::cpu;
  return means_a_gpu ? card_nearest_in_memory(gigabytes) : present;
}

}  // namespace

void DryRun::print(const std::string& model, const std::string& device_name, const Deployment& deployment) const {
  if (!deployment.parallelism.is_one_device()) check_sharding(model, deployment);
  const int64_t processes = deployment.parallelism.processes();
  if (gigabytes == 0) cpu::share_cores_among(static_cast<int>(processes));
  const DeviceInfo device = planned_device(device_name, gigabytes);
  const double total = gigabytes != 0 ? gigabytes * kGigabyte : static_cast<double>(device.memory_bytes);
  const MemoryBudget budget{gigabytes != 0 ? "each device" : device.name, total, total, deployment.run.memory_fraction,
                            gigabytes == 0 && device.platform == Platform::cpu ? processes : 1};
  ModelFiles files(model, {}, deployment.revision);
  const ModelConfig config = ModelConfig::read(files, deployment.precision, deployment.config_overrides);
  const std::vector<RankPlan> plans = plan_ranks(config, device, deployment);

  const auto pools_of = [&](const RankPlan& plan) {
    return fitting_pools(plan.needs, plan.wanted, plan.limits, budget);
  };
  const RankPlan& tightest =
      *std::ranges::min_element(plans, {}, [&](const RankPlan& plan) { return pools_of(plan).pages; });
  CachePools pools = pools_of(tightest);
  for (const RankPlan& plan : plans) pools.states = std::min(pools.states, pools_of(plan).states);
  const int64_t tokens = pools.tokens(tightest.limits);
  const bool fits = tokens >= tightest.limits.context;
  const std::string weights = config.precision.describe_weights();
  const std::string_view kv_dtype = config.precision.has_fp8_cache() ? "fp8" : name_of(config.precision.dtype());
  const auto right = [](const char* title) { return Table::Column{title, 0, Table::Align::right}; };
  Table table({right("rank"), right("weights"), right("activations"), right("KV cache"), right("KV tokens"),
               right("total"), right("budget")});
  for (int64_t rank = 0; rank < processes; ++rank) {
    const MemoryNeeds& needs = plans[rank % plans.size()].needs;
    const double cache = needs.of_pages(pools) + needs.of_states(pools), sum = needs.total(pools);
    table.add({std::to_string(rank), in_units(needs.weights), in_units(needs.activations), in_units(cache),
               std::to_string(tokens), in_units(sum), in_units(budget.bytes())});
    if (!json) continue;
    JsonObject line;
    line.add("rank", rank).add("weight_bytes", std::llround(needs.weights));
    line.add("activation_bytes", std::llround(needs.activations)).add("cache_bytes", std::llround(cache));
    line.add("cache_tokens", tokens).add("total_bytes", std::llround(sum));
    line.add("state_bytes", std::llround(needs.of_states(pools))).add("state_slots", pools.states);
    line.add("weights", weights).add("kv_dtype", kv_dtype);
    print_line(line.add("budget_bytes", std::llround(budget.bytes())).add("fits", fits));
  }
  if (!json) table.print();
  print_note(fmt::format("Weights: {}. KV cache: {}.", weights, kv_dtype));
  if (pools.states > 0) {
    print_note(fmt::format("Of the cache, {} are {} slots for recurrent states.",
                           in_units(tightest.needs.of_states(pools)), pools.states));
  }
  plan_pools(tightest.needs, tightest.wanted, tightest.limits, budget);
  print_note(fmt::format("It fits, with a context of {} tokens. The workspace is that of the kernels for {}.",
                         tightest.limits.context, device.target.arch));
}

}  // namespace tilewright::cli
