#include "backends/cpu/parallel.h"

#include <omp.h>

#include <atomic>

#include "backends/cpu/team_ledger.h"

namespace tilewright::cpu {
namespace {

using Clock = TeamLedger::Clock;

// Returns the time saved, against running every task on the calling thread.
Clock::duration share_tasks(int threads, int64_t tasks, TaskFunction function, const void* body,
                            Clock::time_point start) {
  struct alignas(64) {
    std::atomic<int64_t> next_task{0};
    std::atomic<Clock::rep> helpers_time{0};
  } shared;
  Clock::duration own_time{};
  // The team's size never varies with the tasks, since OpenMP would rebuild the team for each new size.
#pragma omp parallel num_threads(threads)
  {
    const int worker = omp_get_thread_num();
    const auto begin = Clock::now();
    for (int64_t task = 0; (task = shared.next_task.fetch_add(1, std::memory_order_relaxed)) < tasks;) {
      function(body, task, worker);
    }
    const auto busy = Clock::now() - begin;
    if (worker == 0) {
      own_time = busy;
    } else {
      shared.helpers_time.fetch_add(busy.count(), std::memory_order_relaxed);
    }
  }
  // A helper that lost its core in the middle of a task looks busy for longer than it was.
  const auto helped = std::min(Clock::duration(shared.helpers_time.load()), own_time * (threads - 1));
  return own_time + helped - (Clock::now() - start);
}

}  // namespace

void run_on_team(int threads, int64_t tasks, TaskFunction function, const void* body) {
  thread_local TeamLedger ledger;
  const auto start = Clock::now();
  if (ledger.team_pays(start) && omp_in_parallel() == 0) {
    const auto saved = share_tasks(threads, tasks, function, body, start);
    ledger.record(Clock::now(), saved);
    return;
  }
  for (int64_t task = 0; task < tasks; ++task) function(body, task, 0);
}

}  // namespace tilewright::cpu
