#pragma once

#include <string>
#include <vector>

#include "engine/config/deployment.h"

namespace tilewright::cli {

// What the flags say of how a model is run.
struct DeploymentOptions {
  // Also tells the user of the flags that were given and change nothing.
  Deployment read() const;
  // Tells nothing, as on a rank that isn't the first.
  Deployment asked() const;

  Deployment given;
  bool shares_experts = false;  // vLLM's --enable-expert-parallel
  std::vector<std::string> ignored;
};

// The flags that give `tune` the problems of an engine whose attention groups have these limits, and which is not
// deterministic.
std::string problem_flags(const Deployment& deployment, const EngineLimits& limits);

}  // namespace tilewright::cli
