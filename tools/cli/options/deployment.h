#pragma once

#include <string>
#include <vector>

#include "engine/config/deployment.h"
#include "tools/cli/options/options.h"

namespace tilewright::cli {

// The flags that say how a model is run, in this program's spelling, in SGLang's and in vLLM's.
class DeploymentOptions {
 public:
  void declare(Options& options);
  // Also tells the user of the flags that were given and change nothing.
  Deployment read() const;
  // Tells nothing, as on a rank that isn't the first.
  Deployment asked() const;

 private:
  void declare_model(Options& options);
  void declare_limits(Options& options);
  void declare_modes(Options& options);
  void declare_running(Options& options);
  void declare_precision(Options& options);
  void declare_parallelism(Options& options);
  void declare_ignored(Options& options);

  Deployment deployment_;
  bool shares_experts_ = false;  // vLLM's --enable-expert-parallel
  std::vector<std::string> ignored_;
};

// The flags that give `tune` the problems of an engine whose attention groups have these limits, and which is not
// deterministic.
std::string problem_flags(const Deployment& deployment, const EngineLimits& limits);

}  // namespace tilewright::cli
