#include "engine/run/model_problems.h"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <tuple>

#include "engine/run/model_runner.h"

namespace tilewright {
namespace {

// One device holds every head's keys, which at the context of `serve` would take long to fill and to verify.
EngineLimits limits_of(const ModelConfig& config, DeviceKind device, const Deployment& deployment) {
  return deployment.parallelism.is_one_device()
             ? deployment.group_limits(serving_limits(device.platform), config.context)
             : deployment.limits_of_serve(device.platform, config.context);
}

std::vector<ModelProblem> problems_of_rank(const ModelConfig& config, DeviceKind device, const Deployment& deployment,
                                           int64_t rank) {
  const Parallelism& parallelism = deployment.parallelism;
  RankModel rank_model(config, limits_of(config, device, deployment), {device, parallelism, rank});
  std::vector<ModelProblem> problems;
  for (const Operation& operation : rank_model.builder.operations()) {
    problems.push_back({operation.problem, operation.uses});
  }
  const auto is_moe = [](const ModelProblem& used) { return used.problem.op() == "moe"; };
  if ((parallelism.uses_expert_parallelism() || parallelism.replicates_dense()) &&
      std::ranges::none_of(problems, is_moe)) {
    throw ShardingError("the model has no experts, so the flags for them don't apply");
  }
  return problems;
}

// What `asked` becomes on this many ranks and attention groups.
Parallelism adapted(Parallelism asked, int64_t ranks, int64_t groups, bool keeps_expert_flags) {
  asked.tp_size = ranks;
  if (asked.dp_attention) asked.dp_size = groups;
  asked.dp_attention = groups > 1;
  asked.dp_size = std::min(asked.dp_size, asked.dp_attention ? groups : kMaxRanks / ranks);
  if (asked.ep_size > 1) asked.ep_size = keeps_expert_flags ? ranks : 1;
  asked.expert_parallel &= keeps_expert_flags;
  asked.moe_dense_tp_size = keeps_expert_flags ? std::min<int64_t>(asked.moe_dense_tp_size, 1) : 0;
  return asked;
}

// Nearest first: the count of ranks matters most, and of two counts that are equally near, the smaller is at hand.
std::vector<Parallelism> alternatives_to(const Parallelism& asked) {
  // Whoever leaves out --tp-size has as many devices as the other flags say.
  const int64_t devices = asked.tp_size > 1 ? asked.tp_size : std::max(asked.attention_groups(), asked.ep_size);
  std::vector<Parallelism> alternatives;
  for (int64_t ranks = 1; ranks <= std::min(2 * devices, kMaxRanks); ++ranks) {
    for (int64_t groups = 1; groups <= (asked.dp_attention ? ranks : 1); ++groups) {
      if (ranks % groups != 0) continue;
      for (const bool keeps : {true, false}) alternatives.push_back(adapted(asked, ranks, groups, keeps));
    }
  }
  std::ranges::stable_sort(alternatives, {}, [&](const Parallelism& other) {
    return std::tuple(std::abs(other.tp_size - devices), other.tp_size, std::abs(other.dp_size - asked.dp_size),
                      other.dp_attention != asked.dp_attention);
  });
  return alternatives;
}

// The search ends at one rank with no other flag, which fits any sound model.
std::string nearest_valid_flags(const ModelConfig& config, DeviceKind device, Deployment deployment) {
  deployment.chunked_prefill = true;
  for (const Parallelism& other : alternatives_to(deployment.parallelism)) {
    deployment.parallelism = other;
    try {
      problems_of_rank(config, device, deployment, 0);
      return other.flags();
    } catch (const ShardingError&) {
      continue;
    }
  }
  return "";
}

std::vector<ModelProblem> problems_of_all_ranks(const ModelConfig& config, DeviceKind device,
                                                const Deployment& deployment) {
  std::vector<ModelProblem> problems = problems_of_rank(config, device, deployment, 0);
  // The number of a rank's first expert sets it apart, and the last shards of 4-bit weights may be a group narrower.
  const Parallelism& parallelism = deployment.parallelism;
  if (!parallelism.uses_expert_parallelism() && !config.precision.has_quantized_weights()) return problems;
  const int64_t first = parallelism.uses_expert_parallelism() ? 1 : std::max<int64_t>(parallelism.tp_size - 1, 1);
  std::set<std::string> known;
  for (const ModelProblem& used : problems) known.insert(used.problem.line());
  for (int64_t rank = first; rank < parallelism.tp_size; ++rank) {
    for (const ModelProblem& used : problems_of_rank(config, device, deployment, rank)) {
      if (known.insert(used.problem.line()).second) problems.push_back({used.problem, 0});
    }
  }
  return problems;
}

}  // namespace

std::vector<ModelProblem> model_problems(const std::string& model, DeviceKind device, const Deployment& deployment) {
  ModelFiles files(model, {}, deployment.revision);
  const ModelConfig config = ModelConfig::read(files, deployment.precision, deployment.config_overrides);
  try {
    return problems_of_all_ranks(config, device, deployment);
  } catch (const ShardingError& error) {
    const std::string nearest = nearest_valid_flags(config, device, deployment);
    fail(ErrorKind::invalid_input, "{}{}", error.what(),
         nearest.empty() ? "" : "; the nearest valid flags are " + nearest);
  }
}

ModelSteps model_steps(const std::string& model, const DeviceInfo& device, const Deployment& deployment) {
  ModelFiles files(model, {}, deployment.revision);
  const ModelConfig config = ModelConfig::read(files, deployment.precision, deployment.config_overrides);
  const RankModel rank_model(config, limits_of(config, device, deployment), {device, deployment.parallelism});
  return ModelSteps::of(rank_model.builder, device.target);
}

// Whether flags fit a model doesn't depend on the device.
void check_sharding(const std::string& model, const Deployment& deployment) {
  model_problems(model, Platform::cpu, deployment);
}

}  // namespace tilewright
