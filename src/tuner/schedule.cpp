#include "tuner/schedule.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "plan/registry.h"
#include "plan/tuned_bucket.h"

namespace tilewright::tuner {
namespace {

int64_t first_size(const Problem& problem, const Target& target) {
  return op_of(problem).signature(problem, target).bounds[0];
}

Task task_for(const Demand& demand, const DeviceInfo& device) {
  const Problem& problem = demand.problem;
  const Work work = op_of(problem).work(problem, device.target);
  // Only the order of magnitude matters, which is not worth seconds of the budget to measure.
  const double flops_per_byte = device.platform == Platform::cpu ? 8 : 128;
  const double time = std::max(work.bytes, work.flops / flops_per_byte);
  const int64_t rows = first_size(problem, device.target);
  // Verification reads every input several times, and multiplies a sample of rows (see is_covered).
  constexpr double kReferenceFlopsPerByte = 15;
  const double reference_flops = std::min(work.flops, std::max(1e9, 8 * work.flops / rows));
  return {problem, demand.uses * time / rows, kReferenceFlopsPerByte * work.bytes + reference_flops};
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
    tasks[place->second].uses += demand.uses;
  }
  return tasks;
}

Schedule::Schedule(std::vector<Task> tasks, double budget_seconds, int devices, Clock clock)
    : waiting_(std::make_move_iterator(tasks.begin()), std::make_move_iterator(tasks.end())),
      clock_(std::move(clock)),
      start_(clock_()),
      end_(start_ + budget_seconds),
      devices_(devices) {}

double Schedule::budget_left() const { return std::max(end_ - clock_(), 0.0); }

double Schedule::budget_ends() const { return end_ + (has_result_ ? 0 : kGraceSeconds); }

bool Schedule::is_overdue() const { return has_result_ && clock_() > end_ + kGraceSeconds; }

double Schedule::seconds_left() const {
  if (finished_ == 0) return budget_left();
  const double seconds_a_task = (last_finished_at_ - start_) / finished_;
  const double expected_end = last_finished_at_ + seconds_a_task * (std::ssize(waiting_) + running_);
  return std::clamp(expected_end - clock_(), 0.0, budget_left());
}

double Schedule::verify_seconds(const Task& task) const {
  return task.reference_cost * verified_seconds_ / verified_cost_;
}

// Making the inputs takes less than half as long as verifying.
double Schedule::fixed_seconds(const Task& task) const { return 1.5 * verify_seconds(task); }

// A longer search gains less and less, so the parts follow the square roots of the weights.
double Schedule::share_seconds(const Task& task) const {
  double spare_seconds = devices_ * budget_left() - fixed_seconds(task);
  double all_parts = std::sqrt(task.weight);
  for (const Task& later : waiting_) {
    spare_seconds -= fixed_seconds(later);
    all_parts += std::sqrt(later.weight);
  }
  const double part = all_parts > 0 ? std::sqrt(task.weight) / all_parts : 1;
  return std::min(fixed_seconds(task) + part * std::max(spare_seconds, 0.0), budget_left());
}

std::optional<Schedule::Turn> Schedule::next() {
  while (!waiting_.empty()) {
    const Task task = std::move(waiting_.front());
    waiting_.pop_front();
    if (clock_() + fixed_seconds(task) >= budget_ends()) continue;
    ++running_;
    return Turn{task,
                {clock_, clock_() + share_seconds(task), budget_ends(), verify_seconds(task)},
                waiting_.empty() ? std::nullopt : std::optional(waiting_.front().problem)};
  }
  return std::nullopt;
}

void Schedule::finish(const Turn& turn, const SearchResult& result) {
  --running_;
  ++finished_;
  last_finished_at_ = clock_();
  has_result_ = has_result_ || result.config.has_value();
  if (result.verify_seconds == 0) return;
  verified_cost_ += turn.task.reference_cost;
  verified_seconds_ += result.verify_seconds;
}

void Schedule::give_back(const Turn& turn) {
  --running_;
  --devices_;
  waiting_.push_front(turn.task);
}

}  // namespace tilewright::tuner
