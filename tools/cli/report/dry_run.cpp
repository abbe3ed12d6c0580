#include "tools/cli/report/dry_run.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "backends/cpu/machine.h"
#include "backends/open_device.h"
#include "engine/config/model_problems.h"
#include "engine/run/memory_plan.h"
#include "engine/run/runner.h"
#include "plan/expected_workspace.h"
#include "tools/cli/report/output.h"

namespace tilewright::cli {
namespace {

constexpr double kGigabyte = 1e9;

struct RankPlan {
  MemoryNeeds needs;
  EngineLimits limits;
};

std::vector<RankPlan> plan_ranks(const ModelConfig& config, const DeviceInfo& device, const Deployment& deployment) {
  ConfigDatabase configs;
  std::map<std::string, size_t> workspaces;
  std::vector<RankPlan> plans;
  for (int64_t rank = 0; rank < deployment.parallelism.ranks; ++rank) {
    const Pipeline pipeline(config, deployment.limits_of_serve(device.platform, config.context),
                            {device.platform, deployment.parallelism, rank});
    size_t workspace = 0;
    for (const Operation& operation : pipeline.blueprint.operations()) {
      const auto [known, is_new] = workspaces.try_emplace(operation.problem.line());
      if (is_new) known->second = expected_workspace_bytes(operation.problem, device, configs);
      workspace = std::max(workspace, known->second);
    }
    plans.push_back({MemoryNeeds::of(pipeline.blueprint, workspace), pipeline.blueprint.limits()});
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

}  // namespace

void DryRun::declare(Options& options) {
  options.flag("--dry-run", is_wanted_, "Only print each rank's memory plan; it reads config.json alone");
  options.real("--device-memory GB", gigabytes_, 1e-6, 1e6, "With --dry-run, the memory of each rank's device");
  options.flag("--json", json_, "With --dry-run, print one JSON object a rank");
}

bool DryRun::is_wanted() const {
  if (!is_wanted_ && (json_ || gigabytes_ != 0)) {
    fail(ErrorKind::invalid_input, "{} applies only with --dry-run", json_ ? "--json" : "--device-memory");
  }
  return is_wanted_;
}

DeviceInfo DryRun::describe(const std::string& device) const {
  const DeviceInfo present = open_device(device)->info();
  const bool means_a_gpu = gigabytes_ != 0 && device.empty() && present.platform == Platform::cpu;
  return means_a_gpu ? card_nearest_in_memory(gigabytes_) : present;
}

void DryRun::print(const std::string& model, const std::string& device_name, const Deployment& deployment) const {
  if (!deployment.parallelism.is_one_device()) check_split(model, deployment);
  const int64_t processes = deployment.parallelism.processes();
  if (gigabytes_ == 0) cpu::share_cores_among(static_cast<int>(processes));
  const DeviceInfo device = describe(device_name);
  const double total = gigabytes_ != 0 ? gigabytes_ * kGigabyte : static_cast<double>(device.memory_bytes);
  const MemoryBudget budget{gigabytes_ != 0 ? "each device" : device.name, total, total, deployment.run.memory_fraction,
                            gigabytes_ == 0 && device.platform == Platform::cpu ? processes : 1};
  ModelFiles files(model);
  const ModelConfig config = ModelConfig::read(files, deployment.precision, deployment.config_overrides);
  const std::vector<RankPlan> plans = plan_ranks(config, device, deployment);

  const auto pages_of = [&](const RankPlan& plan) { return fitting_pages(plan.needs, plan.limits, budget); };
  const RankPlan& tightest = *std::ranges::min_element(plans, {}, pages_of);
  const int64_t pages = pages_of(tightest), tokens = pages * tightest.limits.page;
  const bool fits = tokens >= tightest.limits.context;
  const auto right = [](const char* title) { return Table::Column{title, 0, Table::Align::right}; };
  Table table({right("rank"), right("weights"), right("activations"), right("KV cache"), right("KV tokens"),
               right("total"), right("budget")});
  for (int64_t rank = 0; rank < processes; ++rank) {
    const MemoryNeeds& needs = plans[rank % plans.size()].needs;
    const double cache = needs.page * static_cast<double>(pages), sum = needs.weights + needs.activations + cache;
    table.add({std::to_string(rank), in_units(needs.weights), in_units(needs.activations), in_units(cache),
               std::to_string(tokens), in_units(sum), in_units(budget.bytes())});
    if (!json_) continue;
    JsonObject line;
    line.add("rank", rank).add("weight_bytes", std::llround(needs.weights));
    line.add("activation_bytes", std::llround(needs.activations)).add("cache_bytes", std::llround(cache));
    line.add("cache_tokens", tokens).add("total_bytes", std::llround(sum));
    print_line(line.add("budget_bytes", std::llround(budget.bytes())).add("fits", fits));
  }
  if (!json_) table.print();
  plan_cache_pages(tightest.needs, tightest.limits, budget);
  print_note(fmt::format("It fits, with a context of {} tokens. The workspace is that of the kernels for {}.",
                         tightest.limits.context, device.target.arch));
}

}  // namespace tilewright::cli
