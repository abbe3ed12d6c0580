#include "tools/cli/report/model_gain.h"

#include <algorithm>
#include <map>
#include <utility>

#include "plan/tuned_bucket.h"
#include "tools/cli/report/output.h"
#include "tools/cli/report/tune_results.h"

namespace tilewright::cli {
namespace {

using Kind = ModelStep::Kind;
using TimesByBucket = std::map<std::string, Figures>;

TimesByBucket times_on(const DeviceInfo& device, const std::vector<tuner::Outcome>& results) {
  TimesByBucket times;
  for (const tuner::Outcome& outcome : results) {
    const Figures figures(outcome);
    if (!outcome.is_timed() || outcome.device.key != device.key || !figures.speed_up) continue;
    times.emplace(bucket_name(outcome.problem, device.target), figures);
  }
  return times;
}

}  // namespace

std::string StepGain::name() const {
  if (kind == Kind::prefill) return fmt::format("prefill of {} tokens", tokens);
  return fmt::format("decode of {} sequence{}", tokens, tokens == 1 ? "" : "s");
}

std::optional<double> StepGain::speed_up() const {
  return problems > 0 && untimed_problems == 0 ? std::optional(default_us / time_us) : std::nullopt;
}

ModelGain::ModelGain(ModelSteps model_steps, DeviceInfo tuned_device, const std::vector<tuner::Outcome>& results)
    : model(std::move(model_steps)), device(std::move(tuned_device)), untimed_ops(model.untuned_ops) {
  const TimesByBucket times = times_on(device, results);
  for (const ModelStep& step : model.steps) {
    std::map<std::string, int64_t> launches_by_bucket;
    for (const auto& [bucket, count] : step.launches) {
      if (tuner::why_untunable(bucket, device)) {
        untimed_ops.emplace(bucket.op());
      } else {
        launches_by_bucket[bucket_name(bucket, device.target)] += count;
      }
    }
    StepGain gain{.kind = step.kind, .tokens = step.tokens, .problems = std::ssize(launches_by_bucket)};
    for (const auto& [bucket, count] : launches_by_bucket) {
      gain.launches += count;
      if (const auto found = times.find(bucket); found != times.end()) {
        gain.default_us += count * *found->second.default_us;
        gain.time_us += count * *found->second.time_us;
      } else {
        ++gain.untimed_problems;
      }
    }
    if (gain.problems > 0) steps.push_back(gain);
  }
}

std::vector<StepGain> ModelGain::headlines() const {
  std::vector<StepGain> chosen;
  if (steps.empty()) return chosen;
  if (steps.front().speed_up()) chosen.push_back(steps.front());
  if (steps.back().kind == Kind::prefill && steps.back().speed_up()) chosen.push_back(steps.back());
  return chosen;
}

std::string ModelGain::sentence() const {
  std::vector<std::string> parts;
  for (const StepGain& step : headlines()) {
    parts.push_back(fmt::format("from {} to {} ({}) in {}", format_time(step.default_us), format_time(step.time_us),
                                Figures::as_factor(step.speed_up()), step.name()));
  }
  if (parts.empty()) return {};
  return fmt::format("On {}, a step's time in tuned kernels goes {}. The rest of the step is unchanged.", device.name,
                     join(parts, ", and "));
}

}  // namespace tilewright::cli
