#include "tuner/schedule.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ops/registry.h"

namespace tilewright::tuner {
namespace {

std::string bucket_name(const Problem& problem, const Target& target) {
  const LookupKey key = op_of(problem).lookup_key(problem, target);
  std::string name = fmt::format("{} {}", problem.op(), key.match_class);
  for (const LookupKey::Coordinate& coordinate : key.coordinates) name += fmt::format(" {}", coordinate.value);
  return name;
}

int64_t first_size(const Problem& problem, const Target& target) {
  return op_of(problem).signature(problem, target).bounds[0];
}

Task task_for(const Demand& demand, const DeviceInfo& device) {
  const Problem& problem = demand.problem;
  const Work work = op_of(problem).work(problem, device.target);
  // Only the order of magnitude matters, which is not worth seconds of the budget to measure.
  const double flops_per_byte = device.platform == Platform::cpu ? 8 : 128;
  // Verification converts every input several times, and multiplies a sample of rows (see is_scrutinised).
  constexpr double kReferenceFlopsPerByte = 30;
  constexpr double kMostReferenceFlops = 1e9;
  const double time = std::max(work.bytes, work.flops / flops_per_byte);
  return {problem, demand.uses * time / first_size(problem, device.target),
          kReferenceFlopsPerByte * work.bytes + std::min(work.flops, kMostReferenceFlops)};
}

}  // namespace

std::optional<std::string> why_untunable(const Problem& problem, const DeviceInfo& device) {
  const Op& op = op_of(problem);
  if (!op.is_tunable(problem)) return "tuned entries don't apply to it";
  if (first_size(problem, device.target) == 0) return "it has no work to do";
  if (!SearchSpace(op.kernels(), problem, device).has_choices())
    return fmt::format("it has only one config on {}", device.name);
  return std::nullopt;
}

std::vector<Task> list_tasks(const std::vector<Demand>& demands, const DeviceInfo& device) {
  std::vector<Task> tasks;
  std::map<std::string, size_t> task_of_bucket;
  for (const Demand& demand : demands) {
    if (why_untunable(demand.problem, device)) continue;
    const Task task = task_for(demand, device);
    const auto [place, is_new] = task_of_bucket.emplace(bucket_name(task.problem, device.target), tasks.size());
    if (is_new) {
      tasks.push_back(task);
    } else {
      tasks[place->second].weight += task.weight;
    }
  }
  return tasks;
}

// The rate of verifying starts as a guess that counts for a tenth of a second of experience.
Schedule::Schedule(std::vector<Task> tasks, double budget_seconds, Clock clock)
    : tasks_(std::move(tasks)),
      clock_(std::move(clock)),
      end_(clock_() + budget_seconds),
      verified_cost_(1e8),
      verified_seconds_(0.1) {}

double Schedule::seconds_left() const { return std::max(end_ - clock_(), 0.0); }

double Schedule::budget_ends() const { return end_ + (has_result_ ? 0 : kGraceSeconds); }

std::optional<Schedule::Turn> Schedule::next() {
  while (next_ < tasks_.size()) {
    const size_t index = next_++;
    const Task& task = tasks_[index];
    const double verify_seconds = task.reference_cost * verified_seconds_ / verified_cost_;
    // Making the inputs takes about half as long as verifying.
    if (clock_() + 1.5 * verify_seconds >= budget_ends()) continue;
    double weight_left = 0;
    for (size_t i = index; i < tasks_.size(); ++i) weight_left += tasks_[i].weight;
    const double share = weight_left > 0 ? task.weight / weight_left : 1;
    return Turn{task, {clock_, clock_() + share * seconds_left(), budget_ends(), verify_seconds}};
  }
  return std::nullopt;
}

void Schedule::finish(const SearchResult& result) {
  has_result_ = has_result_ || result.config.has_value();
  if (result.verify_seconds == 0) return;
  verified_cost_ += tasks_[next_ - 1].reference_cost;
  verified_seconds_ += result.verify_seconds;
}

}  // namespace tilewright::tuner
