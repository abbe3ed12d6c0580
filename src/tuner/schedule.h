#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "core/device_info.h"
#include "core/problem.h"
#include "plan/op.h"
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
  double reference_cost = 0;  // of making its inputs and verifying its outputs, in no particular unit
  int64_t uses = 0;           // of all the demands that it stands for
};

// Why tuning can't change how the problem runs, if it can't.
std::optional<std::string> why_untunable(const Problem& problem, const DeviceInfo& device);

// A task for each bucket that can be tuned, in the order given. Of problems in one bucket, the first stands for all,
// and has the weight of all.
std::vector<Task> list_tasks(const std::vector<Demand>& demands, const DeviceInfo& device);

// Shares a budget among tasks. Each is due what its inputs and its verification take, and a part of the rest that grows
// with its weight. What one leaves unused goes to those after it.
class Schedule {
 public:
  // The tasks start in the order given, on `devices` at once. The budget starts now.
  Schedule(std::vector<Task> tasks, double budget_seconds, int devices = 1, Clock clock = steady_seconds);

  struct Turn {
    Task task;
    Allowance allowance;
    std::optional<Problem> following;  // the one after it
  };
  // Skips the tasks that the time left is too short for. Nothing, at the end.
  std::optional<Turn> next();
  // Learns from a turn's result.
  void finish(const Turn& turn, const SearchResult& result);
  // For a turn whose device is lost. Another device gets the task next.
  void give_back(const Turn& turn);

  // Until the last task should be done, or the budget is spent.
  double seconds_left() const;
  // Whether a step has run so far past the budget that it should be cut short.
  bool is_overdue() const;

 private:
  double budget_left() const;
  double budget_ends() const;
  double verify_seconds(const Task& task) const;
  double fixed_seconds(const Task& task) const;
  double share_seconds(const Task& task) const;

  std::deque<Task> waiting_;
  Clock clock_;
  double start_;
  double end_;
  int devices_;
  int running_ = 0;
  int finished_ = 0;
  double last_finished_at_ = 0;
  bool has_result_ = false;
  // The rate of verifying starts as a guess that counts for a tenth of a second of experience.
  double verified_cost_ = 1e8;
  double verified_seconds_ = 0.1;
};

// Until a run has one result, it may overrun its budget by this much. After that, a step that does is cut short.
constexpr double kGraceSeconds = 5;

}  // namespace tilewright::tuner
