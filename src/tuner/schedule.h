#pragma once

#include <optional>
#include <vector>

#include "core/device_info.h"
#include "core/problem.h"
#include "ops/op.h"
#include "tuner/search.h"

namespace tilewright::tuner {

struct Demand {
  Problem problem;
  int64_t uses = 1;  // in one step of a model
};

// One bucket to tune.
struct Task {
  Problem problem;
  double weight = 0;          // the time that a token spends in it, in no particular unit
  double reference_cost = 0;  // of making its inputs and judging its outputs, in no particular unit
};

// Why tuning can't change how the problem runs, if it can't.
std::optional<std::string> why_untunable(const Problem& problem, const DeviceInfo& device);

// A task for each bucket that can be tuned, in the order given. Of problems in one bucket, the first stands for all,
// and has the weight of all.
std::vector<Task> list_tasks(const std::vector<Demand>& demands, const DeviceInfo& device);

// Shares a budget among tasks, by their weights. What one leaves unused goes to those after it.
class Schedule {
 public:
  // The tasks run in the order given. The budget starts now.
  Schedule(std::vector<Task> tasks, double budget_seconds, Clock clock = steady_seconds);

  struct Turn {
    const Task& task;
    Allowance allowance;
  };
  // Passes over the tasks that the time left is too short for. Nothing, at the end.
  std::optional<Turn> next();
  // Learns from the last turn's result.
  void finish(const SearchResult& result);

  double seconds_left() const;

 private:
  double budget_ends() const;

  std::vector<Task> tasks_;
  Clock clock_;
  double end_;
  size_t next_ = 0;
  bool has_result_ = false;
  double verified_cost_;
  double verified_seconds_;
};

// Until a run has one result, it may overrun its budget by this much.
constexpr double kGraceSeconds = 5;

}  // namespace tilewright::tuner
