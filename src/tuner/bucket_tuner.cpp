#include "tuner/bucket_tuner.h"

#include <algorithm>

#include "plan/ladder.h"
#include "plan/registry.h"
#include "tuner/workers/remote_trials.h"

namespace tilewright::tuner {
namespace {

std::vector<Config> usable_configs(const Problem& problem, const DeviceInfo& device, ConfigDatabase& configs,
                                   bool tuned) {
  std::vector<Config> usable;
  for (Candidate& candidate : list_candidates(problem, device, configs, {.use_tuned = tuned})) {
    const bool is_tuned = candidate.rung < Rung::cost_model;
    if (is_tuned == tuned && candidate.skip_reason.empty()) usable.push_back(std::move(candidate.config));
  }
  return usable;
}

// Cores would otherwise be idle while a bucket's winner is verified.
std::vector<CompileJob> first_jobs(const std::optional<Problem>& problem, const RemoteDevice& device) {
  std::vector<CompileJob> jobs;
  if (!problem || device.info().platform == Platform::cpu) return jobs;
  const SearchSpace space(op_of(*problem).kernels(), *problem, device.info());
  for (const Config& config : Starts(space, {}).all()) {
    std::ranges::move(compile_jobs(*problem, config, device.info(), device.options().cache_folder),
                      std::back_inserter(jobs));
  }
  return jobs;
}

struct Baseline {
  Config config;
  std::string compiler;
  std::vector<Rejection> rejected;
};

// What runs untuned: the first of these rungs that works.
Baseline find_baseline(const Problem& problem, const std::vector<Config>& rungs, RemoteTrials& trials) {
  std::vector<Rejection> rejected;
  ErrorKind kind = ErrorKind::unsupported;
  for (const Config& config : rungs) {
    try {
      return {config, trials.self_check(config), rejected};
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::out_of_memory) throw;
      kind = error.kind();
      rejected.push_back({config, error.what()});
    }
  }
  std::string reasons = "no default config can run";
  for (const auto& [config, reason] : rejected) {
    reasons += fmt::format("\n  {}: {}", config.text(), reason.substr(0, reason.rfind("\n  problem: ")));
  }
  problem.refuse(reasons, kind);
}

}  // namespace

std::optional<TunedEntry> current_entry(const Problem& problem, const DeviceInfo& device, ConfigDatabase& configs) {
  const auto candidates = list_candidates(problem, device, configs, {});
  const auto taken = std::ranges::find_if(candidates, [](const Candidate& each) { return each.skip_reason.empty(); });
  if (taken == candidates.end() || taken->rung != Rung::exact) return std::nullopt;
  return taken->entry->revision == taken->kernel->revision() ? taken->entry : std::nullopt;
}

Outcome outcome_of_entry(const TunedEntry& entry, const Problem& problem, RemoteDevice& device) {
  const Problem timed = parse_problem(entry.problem);
  return {Outcome::Kind::found,
          problem,
          device.info(),
          {entry.config, entry.time_us, entry.default_us},
          device.bound(op_of(timed).work(timed, device.info().target))};
}

Outcome tune_bucket(const Schedule::Turn& turn, RemoteDevice& device, CompilePool& pool, ConfigDatabase& configs) {
  const Problem& problem = turn.task.problem;
  const DeviceInfo& info = device.info();
  const Op& op = op_of(problem);
  const SearchSpace space(op.kernels(), problem, info);
  Starts starts(space, usable_configs(problem, info, configs, true));
  const std::vector<Config> untuned = usable_configs(problem, info, configs, false);

  RemoteTrials trials(device, pool, problem, first_jobs(turn.following, device));
  if (gives_timings(info)) trials.expect_verifying_to_take(turn.allowance.verify_seconds);
  trials.prefetch(gives_timings(info) ? starts.all() : untuned);
  device.load(problem);
  const Baseline baseline = find_baseline(problem, untuned, trials);
  for (const Rejection& rejection : baseline.rejected) starts.remove(rejection.config);
  const auto explore = gives_timings(info) ? search : verify_candidates;
  Outcome outcome{Outcome::Kind::verified, problem, info,
                  explore(space, trials, baseline.config, starts, turn.allowance)};
  SearchResult& result = outcome.result;
  result.rejected.insert(result.rejected.begin(), baseline.rejected.begin(), baseline.rejected.end());
  result.candidates += std::ssize(baseline.rejected);
  if (!gives_timings(info)) return outcome;

  outcome.kind = result.config ? Outcome::Kind::tuned : Outcome::Kind::out_of_time;
  if (!result.config) return outcome;
  const TunedEntry entry{.problem = problem.line(),
                         .config = *result.config,
                         .revision = space.kernel_of(*result.config)->revision(),
                         .time_us = result.time_us,
                         .default_us = result.default_us,
                         .compiler = baseline.compiler};
  outcome.file = configs.store(info.key, op.name(), entry, info.label);
  outcome.bound = device.bound(op.work(problem, info.target));
  return outcome;
}

}  // namespace tilewright::tuner
