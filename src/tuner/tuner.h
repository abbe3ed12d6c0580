#pragma once

#include <filesystem>
#include <functional>
#include <list>
#include <string>
#include <vector>

#include "support/subprocess.h"
#include "tuner/bucket_tuner.h"

namespace tilewright::tuner {

struct TuneOptions {
  double budget_seconds = 600;
  bool retune = false;  // also the buckets that have an entry
  std::filesystem::path config_folder = default_config_folder();
};

// Hears of a run, on the thread that called Tuner::run.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void on_outcome(const Outcome& outcome) = 0;
  // Several times a second, and before each outcome.
  virtual void on_tick(double seconds_left) = 0;
};

// Tunes buckets on several devices at once, and stores each result as soon as it has it.
class Tuner {
 public:
  // Devices with one key store to the same files, so they share their tasks.
  struct Team {
    std::vector<RemoteDevice*> devices;
    std::vector<Task> tasks;

    const DeviceInfo& info() const { return devices.front()->info(); }
  };

  // Opens each device, in a worker. Only `emu` counts twice if it is named twice.
  Tuner(const std::vector<std::string>& device_names, WorkerOptions workers);

  // The caller gives each its tasks.
  std::vector<Team>& teams() { return teams_; }

  // Returns early if WorkerOptions::should_stop says so. Throws, before any time is spent, if a result could not be
  // stored.
  void run(const TuneOptions& options, Observer& observer);

 private:
  void join_team(RemoteDevice& device);
  void require_writable(const TuneOptions& options) const;

  std::atomic<bool> cut_short_ = false;
  std::optional<ScratchFolder> spare_cache_;
  WorkerOptions workers_;
  std::list<RemoteDevice> devices_;
  std::vector<Team> teams_;
};

}  // namespace tilewright::tuner
