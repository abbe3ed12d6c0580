#include "tuner/local_trials.h"

#include "plan/checking/check.h"
#include "plan/op.h"
#include "plan/registry.h"
#include "support/arithmetic.h"

namespace tilewright::tuner {
namespace {

// Each size has inputs and a reference of its own, and past this they take seconds.
bool is_large(const TestCase& inputs) {
  constexpr size_t kLargeBytes = size_t{256} << 20;
  size_t bytes = 0;
  for (const HostTensor& tensor : inputs.operands) bytes += tensor.storage().size();
  return bytes > kLargeBytes;
}

}  // namespace

std::vector<int64_t> ragged_sizes(int64_t size) {
  if (size <= 1) return {};
  const int64_t first_of_bucket = next_power_of_two(size) / 2 + 1;
  const int64_t last_odd = (size - 2) | 1;
  if (first_of_bucket < last_odd) return {first_of_bucket, last_odd};
  return {last_odd};
}

LocalTrials::LocalTrials(Runtime& runtime, Workload& workload, const Problem& problem)
    : runtime_(runtime),
      workload_(workload),
      problem_(problem),
      inputs_(op_of(problem).make_case(problem, runtime.info().target, 0)) {
  if (runtime.info().platform != Platform::emu) workload.load(problem_, inputs_);
}

Plan LocalTrials::plan_of(const Config& config, bool self_check) const {
  return prepare(runtime_, problem_, {.config = config, .largest_bucket_only = true, .self_check = self_check});
}

std::string LocalTrials::self_check(const Config& config) { return plan_of(config, true).buckets().back().compiler; }

double LocalTrials::sample_us(const Config& config) {
  const std::string name = config.text();
  // Most candidates lose, and `verify` checks the ones that don't.
  if (!timed_.contains(name)) timed_.emplace(name, Timed{plan_of(config, false)});
  Timed& timed = timed_.at(name);
  if (!timed.sample) timed.sample = workload_.cold_sampler(timed.plan);
  return timed.sample();
}

Verdict LocalTrials::verify(const Config& config) {
  const Plan plan = plan_of(config, true);
  const auto check = [&](const Problem& problem, const TestCase& inputs) {
    Verdict verdict = check_case(plan, problem, inputs, Coverage::sampled_rows);
    if (!verdict.ok()) verdict.failure += "\n  problem: " + problem.line();
    return verdict;
  };
  Verdict verdict = check(problem_, inputs_);
  const Op& op = op_of(problem_);
  for (const int64_t size : ragged_sizes(plan.signature().bounds[0])) {
    if (!verdict.ok()) break;
    const Problem ragged = op.resized(problem_, size);
    verdict &= check(ragged, op.make_case(ragged, runtime_.info().target, size));
    if (is_large(inputs_)) break;
  }
  return verdict;
}

}  // namespace tilewright::tuner
