#include "tuner/trials.h"

#include "core/arithmetic.h"
#include "ops/checking/check.h"
#include "ops/op.h"
#include "ops/registry.h"

namespace tilewright::tuner {

int64_t ragged_size(int64_t size) {
  const int64_t first_of_bucket = next_power_of_two(size) / 2 + 1;
  if (first_of_bucket < size) return first_of_bucket;
  return size <= 2 ? size / 2 : size - 2;
}

LocalTrials::LocalTrials(Runtime& runtime, Workload& workload, const Problem& problem)
    : runtime_(runtime),
      workload_(workload),
      problem_(problem),
      inputs_(op_of(problem).make_case(problem, runtime.info().target, 0)) {}

double LocalTrials::sample_us(const Config& config) {
  if (timed_.empty()) workload_.load(problem_, inputs_);
  const std::string name = config.text();
  if (!timed_.contains(name)) {
    // Most candidates lose, and `verify` checks the ones that don't.
    const PlanOptions options{.config = config, .largest_bucket_only = true, .self_check = false};
    timed_.emplace(name, Timed{prepare(runtime_, problem_, options)});
  }
  Timed& timed = timed_.at(name);
  if (!timed.sample) timed.sample = workload_.sampler(timed.plan);
  return timed.sample();
}

Verdict LocalTrials::verify(const Config& config) {
  const Plan plan = prepare(runtime_, problem_, {.config = config, .largest_bucket_only = true});
  const auto check = [&](const Problem& problem, const TestCase& inputs) {
    Verdict verdict = check_case(plan, problem, inputs, Scrutiny::sampled_rows);
    if (!verdict.ok()) verdict.failure += "\n  problem: " + problem.line();
    return verdict;
  };
  Verdict verdict = check(problem_, inputs_);
  const int64_t size = ragged_size(plan.signature().bounds[0]);
  if (!verdict.ok() || size == 0) return verdict;

  const Op& op = op_of(problem_);
  const Problem ragged = op.resized(problem_, size);
  return verdict &= check(ragged, op.make_case(ragged, runtime_.info().target, 1));
}

}  // namespace tilewright::tuner
