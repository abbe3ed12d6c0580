#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace tilewright {

// How an engine saves the host's time. Neither changes a result, and `cpu` has no use for either.
struct LaunchMode {
  bool cuda_graphs = true;  // decode steps replay CUDA or HIP graphs that were captured at start-up
  bool overlap = true;      // overlap scheduling: a step is enqueued while the one before it runs
};

// Told how far a stage of start-up, such as "compiling kernels", has come: from any thread, but one at a time.
using StartupProgress = std::function<void(std::string_view stage, int64_t done, int64_t total)>;

// The choices that leave a model's problems as they are.
struct RunOptions {
  LaunchMode launch_mode;
  double memory_fraction = 0.9;  // of the device's, for weights, activations and the KV cache
  bool random_weights = false;   // in place of a checkpoint, to measure speed
  // On `cpu`, the most memory of KV pages that no sequence holds, such as the prefix cache; negative for the default.
  int64_t idle_cache_mb = -1;
  // With several ranks, how long a step may make no progress before all of them stop.
  double watchdog_seconds = 300;
  StartupProgress progress = [](std::string_view, int64_t, int64_t) {};
};

}  // namespace tilewright
