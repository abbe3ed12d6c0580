#include "tuner/workers/remote_trials.h"

#include <algorithm>

#include "support/clock.h"
#include "support/strings.h"
#include "tuner/workers/service.h"

namespace tilewright::tuner {

RemoteTrials::RemoteTrials(RemoteDevice& device, CompilePool& pool, Problem problem, std::vector<CompileJob> afterwards)
    : device_(device),
      pool_(pool),
      problem_(std::move(problem)),
      afterwards_(std::move(afterwards)),
      // A launch takes milliseconds, and the device is idle for as long as one hangs.
      sample_limit_{device.options().timeout_seconds / 10},
      verify_limit_{device.options().timeout_seconds} {}

const std::vector<CompileJob>& RemoteTrials::jobs_of(const Config& config) {
  const auto [found, is_new] = jobs_.try_emplace(config.text());
  if (is_new) found->second = compile_jobs(problem_, config, device_.info(), device_.options().cache_folder);
  return found->second;
}

void RemoteTrials::prefetch(std::span<const Config> configs) {
  std::vector<CompileJob> jobs;
  for (const Config& config : configs) std::ranges::copy(jobs_of(config), std::back_inserter(jobs));
  std::ranges::copy(afterwards_, std::back_inserter(jobs));
  pool_.want(&device_, std::move(jobs));
}

bool RemoteTrials::is_ready(const Config& config) {
  return std::ranges::all_of(jobs_of(config), [&](const CompileJob& job) { return pool_.is_done(job); });
}

std::string RemoteTrials::run(const char* request, const Config& config, TimeLimit& limit) {
  // The pool compiles meanwhile.
  device_.load(problem_);
  pool_.finish(&device_, jobs_of(config));
  constexpr double kSlowestRatio = 20;
  const bool is_first = limit.usual_seconds == 0;
  const double start = steady_seconds();
  std::string answer =
      device_.ask(request, config,
                  is_first ? device_.generous_seconds() : limit.fixed_seconds + kSlowestRatio * limit.usual_seconds);
  if (is_first) limit.usual_seconds = steady_seconds() - start;
  return answer;
}

std::string RemoteTrials::self_check(const Config& config) {
  TimeLimit limit{device_.options().timeout_seconds};
  return run(request::kCheck, config, limit);
}

double RemoteTrials::sample_us(const Config& config) {
  return parse_real(run(request::kSample, config, sample_limit_)).value();
}

Verdict RemoteTrials::verify(const Config& config) {
  Verdict verdict{.failure = run(request::kVerify, config, verify_limit_)};
  // A kernel that is wrong may have written anywhere.
  if (!verdict.ok()) device_.end_worker();
  return verdict;
}

}  // namespace tilewright::tuner
