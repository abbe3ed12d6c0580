#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "support/environment.h"
#include "support/workers/worker.h"

namespace tilewright::tuner {

// The only argument of a tuner's worker.
constexpr std::string_view kWorkerFlag = "--tuner-worker";

struct WorkerOptions {
  // Given kWorkerFlag, it calls `serve_parent`.
  std::filesystem::path program = "/proc/self/exe";
  std::filesystem::path cache_folder = default_cache_folder();
  // As in Worker::Options.
  std::filesystem::path scratch_folder;
  // Every time limit follows from this one, which is for compiling a kernel.
  double timeout_seconds = 60;
  std::function<bool()> should_stop = [] { return false; };

  Worker::Options process() const { return {{program, std::string(kWorkerFlag)}, scratch_folder, should_stop}; }
};

}  // namespace tilewright::tuner
