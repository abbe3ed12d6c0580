#include "tuner/tuner.h"

#include <algorithm>
#include <set>

#include "backends/cpu/machine.h"
#include "support/files.h"
#include "support/log.h"
#include "support/strings.h"

namespace tilewright::tuner {
namespace {

using Team = Tuner::Team;

// Reports the tasks that have an entry, and returns the others, heaviest first. Those that are tuned again go last.
std::vector<Task> pending_tasks(const Team& team, const TuneOptions& options, Observer& observer) {
  std::vector<Task> tasks = team.tasks;
  std::ranges::stable_sort(tasks, std::greater(), &Task::weight);
  if (!gives_timings(team.info())) return tasks;
  ConfigDatabase configs(options.config_folder);
  std::vector<Task> pending;
  std::vector<Task> again;
  for (Task& task : tasks) {
    const std::optional<TunedEntry> entry = current_entry(task.problem, team.info(), configs);
    if (entry && !options.retune) {
      observer.on_outcome(outcome_of_entry(*entry, task.problem, *team.devices.front()));
    } else {
      (entry ? again : pending).push_back(std::move(task));
    }
  }
  std::ranges::move(again, std::back_inserter(pending));
  return pending;
}

// Teams at work, with a thread for each device.
class Shift {
 public:
  Shift(const TuneOptions& options, const WorkerOptions& workers, int compilers, std::atomic<bool>& cut_short)
      : options_(options), workers_(workers), cut_short_(cut_short), pool_(workers, compilers) {
    cut_short_ = false;
  }
  // The observer may have thrown.
  ~Shift() { cut_short_ = true; }

  void start(const Team& team, std::vector<Task> tasks, double budget_seconds) {
    const std::lock_guard lock(mutex_);
    Crew& crew = crews_.emplace_back(Crew{{std::move(tasks), budget_seconds, static_cast<int>(team.devices.size())}});
    for (RemoteDevice* device : team.devices) {
      ++crew.working;
      threads_.emplace_back([this, &crew, device] { work(crew, *device); });
    }
  }

  // `later_seconds` are for the shifts after this one.
  void report_until_done(Observer& observer, double later_seconds) {
    for (bool done = false; !done;) {
      std::unique_lock lock(mutex_);
      if (outcomes_.empty()) changed_.wait_for(lock, std::chrono::duration<double>(2 * kTickSeconds));
      double seconds_left = 0;
      done = true;
      bool overdue = true;
      for (const Crew& crew : crews_) {
        if (crew.working == 0) continue;
        done = false;
        seconds_left = std::max(seconds_left, crew.schedule.seconds_left());
        overdue = overdue && crew.schedule.is_overdue();
      }
      if (overdue && !done) cut_short_ = true;
      const std::vector<Outcome> outcomes = std::exchange(outcomes_, {});
      lock.unlock();
      observer.on_tick(seconds_left + later_seconds);
      for (const Outcome& outcome : outcomes) observer.on_outcome(outcome);
    }
  }

 private:
  struct Crew {
    Schedule schedule;
    int working = 0;
  };

  Outcome take_turn(const Schedule::Turn& turn, RemoteDevice& device) {
    const Problem& problem = turn.task.problem;
    try {
      // Read afresh, since another tuner may share the folder.
      ConfigDatabase configs(options_.config_folder);
      const bool resumes = gives_timings(device.info()) && !options_.retune;
      const auto entry = resumes ? current_entry(problem, device.info(), configs) : std::nullopt;
      return entry ? outcome_of_entry(*entry, problem, device) : tune_bucket(turn, device, pool_, configs);
    } catch (const Stopped&) {
      return {Outcome::Kind::out_of_time, problem, device.info()};
    } catch (const std::exception&) {
      return {.kind = Outcome::Kind::failed,
              .problem = problem,
              .device = device.info(),
              .error = std::current_exception()};
    }
  }

  void work(Crew& crew, RemoteDevice& device) {
    std::unique_lock lock(mutex_);
    while (const auto turn = workers_.should_stop() ? std::nullopt : crew.schedule.next()) {
      lock.unlock();
      Outcome outcome = take_turn(*turn, device);
      const bool is_lost = outcome.kind == Outcome::Kind::failed && !device.is_usable();
      lock.lock();
      // It would otherwise fail every task that is left, faster than the others could take them.
      if (is_lost && crew.working > 1) {
        log_at(LogLevel::warning, "{} no longer opens, so the other devices take its work", device.info().name);
        crew.schedule.give_back(*turn);
        break;
      }
      crew.schedule.finish(*turn, outcome.result);
      outcomes_.push_back(std::move(outcome));
      changed_.notify_all();
    }
    --crew.working;
    changed_.notify_all();
  }

  const TuneOptions& options_;
  const WorkerOptions& workers_;
  std::atomic<bool>& cut_short_;
  CompilePool pool_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Crew> crews_;
  std::vector<Outcome> outcomes_;
  std::vector<std::jthread> threads_;
};

// Work for other devices would disturb the measurements of `cpu`, so that has a shift to itself.
std::vector<std::vector<const Team*>> shifts_of(const std::vector<Team>& teams) {
  std::vector<std::vector<const Team*>> shifts(2);
  for (const Team& team : teams) shifts[team.info().platform == Platform::cpu ? 0 : 1].push_back(&team);
  std::erase_if(shifts, [](const auto& shift) { return shift.empty(); });
  return shifts;
}

// Each device's worker keeps a core.
int count_compilers(const std::vector<const Team*>& teams) {
  if (teams.front()->info().platform == Platform::cpu) return 0;
  int cores = cpu::usable_threads();
  for (const Team* team : teams) cores -= std::ssize(team->devices);
  constexpr int kMaxCompilers = 64;
  return std::clamp(cores, 1, kMaxCompilers);
}

}  // namespace

Tuner::Tuner(const std::vector<std::string>& device_names, WorkerOptions workers) : workers_(std::move(workers)) {
  workers_.should_stop = [this, stopped = workers_.should_stop] { return cut_short_ || stopped(); };
  // Binaries pass from one worker to another through the cache.
  if (!is_writable_folder(workers_.cache_folder)) workers_.cache_folder = spare_cache_.emplace().path();
  for (const std::string& name : device_names) {
    RemoteDevice& device = devices_.emplace_back(name, workers_);
    const auto has_its_name = [&](const RemoteDevice& other) { return other.info().name == device.info().name; };
    if (gives_timings(device.info()) && std::ranges::count_if(devices_, has_its_name) > 1) {
      log_at(LogLevel::warning, "{} is named twice, but can time only one thing at once", device.info().name);
      devices_.pop_back();
    } else {
      join_team(device);
    }
  }
}

void Tuner::join_team(RemoteDevice& device) {
  const auto team = std::ranges::find_if(teams_, [&](const Team& each) {
    return each.info().key == device.info().key && each.info().platform == device.info().platform;
  });
  (team != teams_.end() ? *team : teams_.emplace_back()).devices.push_back(&device);
}

void Tuner::require_writable(const TuneOptions& options) const {
  const ConfigDatabase configs(options.config_folder);
  for (const Team& team : teams_) {
    std::set<std::string_view> ops;
    for (const Task& task : team.tasks) {
      if (gives_timings(team.info()) && ops.insert(task.problem.op()).second) {
        configs.require_writable(team.info().key, task.problem.op());
      }
    }
  }
}

void Tuner::run(const TuneOptions& options, Observer& observer) {
  require_writable(options);
  const double end = steady_seconds() + options.budget_seconds;
  const auto shifts = shifts_of(teams_);
  for (size_t i = 0; i < shifts.size(); ++i) {
    const double shift_ends = end - std::max(end - steady_seconds(), 0.0) * (shifts.size() - i - 1) / shifts.size();
    Shift shift(options, workers_, count_compilers(shifts[i]), cut_short_);
    for (const Team* team : shifts[i]) {
      std::vector<Task> tasks = pending_tasks(*team, options, observer);
      shift.start(*team, std::move(tasks), std::max(shift_ends - steady_seconds(), 0.0));
    }
    shift.report_until_done(observer, end - shift_ends);
  }
}

}  // namespace tilewright::tuner
