#include "backends/cpu/parallel.h"

#include <omp.h>

#include <atomic>
#include <exception>
#include <thread>
#include <utility>

#include "backends/cpu/kept_team.h"
#include "backends/cpu/team_ledger.h"

namespace tilewright::cpu {
namespace {

using Clock = TeamLedger::Clock;

template <class Condition>
void spin_until(const Condition& holds) {
  // After some tens of microseconds, the thread that is awaited may be waiting for this very core.
  constexpr int64_t kSpinsBeforeYielding = 2000;
  for (int64_t spins = 0; !holds(); ++spins) {
    if (spins >= kSpinsBeforeYielding) std::this_thread::yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
}

// Where one thread posts loops, one after another, and any thread takes their tasks.
class TaskBoard {
 public:
  void post(int64_t tasks, TaskFunction function, const void* body) {
    tasks_ = tasks;
    function_ = function;
    body_ = body;
    unfinished_.store(tasks, std::memory_order_relaxed);
    helpers_time_.store(0, std::memory_order_relaxed);
    untaken_.store(tasks, std::memory_order_release);
  }

  // A loop cannot end while a task that was taken is unreported, so only then may a helper read what was posted.
  void work(int worker) {
    const auto begin = Clock::now();
    int64_t done = 0;
    for (int64_t left = 0; (left = untaken_.fetch_sub(1, std::memory_order_acquire)) > 0; ++done) {
      function_(body_, tasks_ - left, worker);
    }
    if (worker == 0) own_time_ = Clock::now() - begin;
    if (done == 0) return;
    if (worker != 0) helpers_time_.fetch_add((Clock::now() - begin).count(), std::memory_order_relaxed);
    unfinished_.fetch_sub(done, std::memory_order_release);
  }

  bool has_tasks() const { return untaken_.load(std::memory_order_relaxed) > 0; }
  bool finished() const { return unfinished_.load(std::memory_order_acquire) == 0; }

  // What the finished loop would have taken on one thread.
  Clock::duration time_alone(int threads) const {
    // A helper that lost its core in the middle of a task looks busy for longer than it was.
    return own_time_ + std::min(Clock::duration(helpers_time_.load()), own_time_ * (threads - 1));
  }

 private:
  alignas(64) std::atomic<int64_t> untaken_{0};
  int64_t tasks_ = 0;
  TaskFunction function_ = nullptr;
  const void* body_ = nullptr;
  alignas(64) std::atomic<int64_t> unfinished_{0};
  std::atomic<Clock::rep> helpers_time_{0};
  alignas(64) Clock::duration own_time_{};
};

struct KeptTeam {
  void help(int worker) {
    for (;;) {
      spin_until([&] { return board.has_tasks() || dismissed.load(std::memory_order_relaxed); });
      if (dismissed.load(std::memory_order_relaxed)) return;
      board.work(worker);
    }
  }

  int threads;
  std::atomic<bool> dismissed{false};
  TaskBoard board;
};

thread_local TeamLedger ledger;
// Of the thread that posts the loops. Null while it runs one, so that a loop within a task stays on its thread.
thread_local KeptTeam* kept_team = nullptr;

// Both return what the loop would have taken on one thread.
Clock::duration run_on_kept_team(int64_t tasks, TaskFunction function, const void* body) {
  KeptTeam* const team = std::exchange(kept_team, nullptr);
  team->board.post(tasks, function, body);
  team->board.work(0);
  spin_until([&] { return team->board.finished(); });
  kept_team = team;
  return team->board.time_alone(team->threads);
}

Clock::duration run_on_new_team(int threads, int64_t tasks, TaskFunction function, const void* body) {
  TaskBoard board;
  board.post(tasks, function, body);
  // The team's size never varies with the tasks, since OpenMP would rebuild the team for each new size.
#pragma omp parallel num_threads(threads)
  board.work(omp_get_thread_num());
  return board.time_alone(threads);
}

}  // namespace

void run_on_team(int threads, int64_t tasks, TaskFunction function, const void* body) {
  const auto start = Clock::now();
  const bool is_kept = kept_team != nullptr && kept_team->threads == threads;
  if (!ledger.team_pays(start) || (!is_kept && omp_in_parallel() != 0)) {
    for (int64_t task = 0; task < tasks; ++task) function(body, task, 0);
    return;
  }
  const auto alone =
      is_kept ? run_on_kept_team(tasks, function, body) : run_on_new_team(threads, tasks, function, body);
  const auto end = Clock::now();
  ledger.record(end, alone - (end - start));
}

void keep_team(int threads, const std::function<void()>& launches) {
  const auto start = Clock::now();
  if (threads <= 1 || !ledger.team_pays(start) || omp_in_parallel() != 0) return launches();
  KeptTeam team{threads};
  std::exception_ptr failure;
  Clock::duration launching{};
#pragma omp parallel num_threads(threads)
  if (omp_get_thread_num() == 0) {
    const auto begin = Clock::now();
    kept_team = &team;
    try {
      launches();
    } catch (...) {
      failure = std::current_exception();
    }
    kept_team = nullptr;
    team.dismissed = true;
    launching = Clock::now() - begin;
  } else {
    team.help(omp_get_thread_num());
  }
  const auto end = Clock::now();
  ledger.record(end, launching - (end - start));
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tilewright::cpu
