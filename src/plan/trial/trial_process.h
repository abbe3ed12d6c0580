#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/config.h"
#include "core/problem.h"
#include "jit/compiler.h"
#include "jit/kernel_source.h"
#include "support/subprocess.h"
#include "support/workers/worker.h"

namespace tilewright {

struct CompiledSource {
  KernelSource source;
  std::shared_ptr<const Binary> binary;
};

struct TrialOutcome {
  enum class Kind {
    passed,
    failed,        // a wrong result or a fault, which the binary would give again
    inconclusive,  // it hung, or the child died
    unavailable,   // no child can have the card
  };

  Kind kind;
  std::string reason;
};

// A child with a context of its own, which gives binaries their first self-check, so that a hang or a fault costs only
// the child. It starts with the first request, is replaced after a mishap, and ends with this object. Safe across
// threads.
class TrialProcess {
 public:
  // Names the program that calls `serve_trials`, before any plan is prepared.
  static void set_command(std::vector<std::string> command);

  explicit TrialProcess(DeviceInfo device) : device_(std::move(device)) {}

  // Threads that come with one `key` share one run.
  TrialOutcome check(const std::string& key, const Problem& problem, const Config& config,
                     std::span<const CompiledSource> compiled);

 private:
  void start();
  TrialOutcome run(const WorkerMessage& request);

  DeviceInfo device_;
  std::mutex mutex_;
  std::optional<ScratchFolder> scratch_;
  std::optional<Worker> worker_;
  std::optional<TrialOutcome> unavailable_;
  std::map<std::string, TrialOutcome> outcomes_;
};

}  // namespace tilewright
