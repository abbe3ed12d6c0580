#pragma once

#include <string>
#include <vector>

#include "core/device_info.h"
#include "core/problem.h"
#include "engine/limits.h"

namespace tilewright {

struct ModelProblem {
  Problem problem;
  int64_t uses = 1;  // in one step
};

// The problems that an engine with these limits prepares, each once. `model` is a folder or a hub name, of which only
// config.json is read. The sizes are upper bounds: see buckets_of in ops/ladder.h. `cpu` has other gemm problems than
// the rest, since it reads weights in place and so cannot stack them.
std::vector<ModelProblem> model_problems(const std::string& model, Platform platform, const EngineLimits& limits = {});

}  // namespace tilewright
