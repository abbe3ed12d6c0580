#pragma once

#include <map>
#include <string>
#include <vector>

#include "tuner/trials.h"
#include "tuner/workers/compile_pool.h"
#include "tuner/workers/remote_device.h"

namespace tilewright::tuner {

// Runs one problem's trials in workers. A config that crashes, faults or hangs throws an Error like any other failure.
class RemoteTrials final : public Trials {
 public:
  // The pool turns to `afterwards` when it has nothing to compile for this problem.
  RemoteTrials(RemoteDevice& device, CompilePool& pool, Problem problem, std::vector<CompileJob> afterwards = {});

  // Without it, the first verification has a generous time limit, and sets that of the others.
  void expect_verifying_to_take(double seconds) { verify_limit_.usual_seconds = seconds; }

  // As in LocalTrials.
  std::string self_check(const Config& config);
  double sample_us(const Config& config) override;
  Verdict verify(const Config& config) override;
  void prefetch(std::span<const Config> configs) override;
  bool is_ready(const Config& config) override;

 private:
  // How long one kind of request may take: a fixed time, and a multiple of the usual one, which the first sets.
  struct TimeLimit {
    double fixed_seconds;
    double usual_seconds = 0;
  };

  const std::vector<CompileJob>& jobs_of(const Config& config);
  std::string run(const char* request, const Config& config, TimeLimit& limit);

  RemoteDevice& device_;
  CompilePool& pool_;
  Problem problem_;
  std::vector<CompileJob> afterwards_;
  std::map<std::string, std::vector<CompileJob>> jobs_;  // by config
  TimeLimit sample_limit_;
  TimeLimit verify_limit_;
};

}  // namespace tilewright::tuner
