#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "core/config.h"
#include "core/device_info.h"
#include "core/problem.h"
#include "support/subprocess.h"
#include "tuner/workers/worker_options.h"

namespace tilewright::tuner {

// One binary to compile.
struct CompileJob {
  std::string binary;  // the same for all configs and problems that share it
  WorkerMessage request;
};

// None on the simd tier. The config is valid.
std::vector<CompileJob> compile_jobs(const Problem& problem, const Config& config, const DeviceInfo& device,
                                     const std::filesystem::path& cache_folder);

// Workers that compile into the cache, ahead of need. Each binary is tried once, so one that crashes or hangs the
// compiler does so once. Safe across threads.
class CompilePool {
 public:
  // A worker starts when it gets its first job.
  CompilePool(WorkerOptions options, int workers);
  ~CompilePool();

  // What `client` will need, soonest first, in place of its last list. Clients take turns.
  void want(const void* client, std::vector<CompileJob> jobs);
  bool is_done(const CompileJob& job) const;
  // Puts the jobs first, and waits for them. Throws the Error of one that failed, or Stopped.
  void finish(const void* client, const std::vector<CompileJob>& jobs);

 private:
  struct State {
    bool done = false;
    std::exception_ptr error;
  };

  const CompileJob* next_job() const;
  void work();

  std::optional<ScratchFolder> scratch_;
  WorkerOptions options_;
  std::atomic<bool> closing_ = false;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<const void*, std::vector<CompileJob>> wanted_;
  std::map<std::string, State> started_;  // by binary
  std::vector<std::jthread> threads_;
};

}  // namespace tilewright::tuner
