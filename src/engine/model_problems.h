#pragma once

#include <string>
#include <vector>

#include "core/problem.h"
#include "engine/limits.h"

namespace tilewright {

// The problems that an engine with these limits prepares, each once. `model` is a folder or a hub name, of which only
// config.json is read. The sizes are upper bounds: see buckets_of in ops/ladder.h.
std::vector<Problem> model_problems(const std::string& model, const EngineLimits& limits = {});

}  // namespace tilewright
