#include "tuner/tuner.h"

#include <algorithm>
#include <set>

#include "ops/op.h"
#include "ops/plan.h"
#include "ops/registry.h"

namespace tilewright::tuner {

std::vector<Candidate> Tuner::tuned_candidates(const Problem& problem) const {
  std::vector<Candidate> candidates = list_candidates(problem, runtime_.info(), runtime_.configs(), {});
  std::erase_if(candidates, [](const Candidate& candidate) {
    return candidate.rung >= Rung::cost_model || !candidate.passed_over.empty();
  });
  return candidates;
}

std::vector<Task> Tuner::order(std::vector<Task> tasks) const {
  std::set<std::string_view> writable_ops;
  for (const Task& task : tasks) {
    if (measures() && writable_ops.insert(task.problem.op()).second) {
      runtime_.configs().require_writable(runtime_.info().key, task.problem.op());
    }
  }
  std::ranges::stable_sort(tasks, std::greater(), &Task::weight);
  std::ranges::stable_partition(tasks, [&](const Task& task) {
    const std::vector<Candidate> tuned = tuned_candidates(task.problem);
    return tuned.empty() || tuned.front().rung != Rung::exact;
  });
  return tasks;
}

Tuner::Outcome Tuner::tune(const Problem& problem, const Allowance& allowance) {
  const DeviceInfo& device = runtime_.info();
  const Op& op = op_of(problem);
  const Plan untuned = prepare(runtime_, problem, {.use_tuned = false, .largest_bucket_only = true});
  const PlannedBucket& baseline = untuned.buckets().back();
  std::vector<Config> seeds;
  for (const Candidate& candidate : tuned_candidates(problem)) seeds.push_back(candidate.config);

  const SearchSpace space(op.kernels(), problem, device);
  LocalTrials trials(runtime_, workload_, problem);
  if (!measures()) return {verify_candidates(space, trials, baseline.chosen().config, seeds, allowance)};

  Outcome outcome{search(space, trials, baseline.chosen().config, seeds, allowance)};
  if (const SearchResult& result = outcome.result; result.config) {
    const TunedEntry entry{.problem = problem.line(),
                           .config = *result.config,
                           .revision = space.kernel_of(*result.config)->revision(),
                           .time_us = result.time_us,
                           .default_us = result.default_us,
                           .compiler = baseline.compiler};
    outcome.file = runtime_.configs().store(device.key, op.name(), entry, device.label);
  }
  return outcome;
}

}  // namespace tilewright::tuner
