#pragma once

#include <string>
#include <vector>

#include "core/problem.h"
#include "engine/config/deployment.h"
#include "engine/run/device_kind.h"
#include "engine/run/model_steps.h"

namespace tilewright {

struct ModelProblem {
  Problem problem;
  // By the first rank, in one step that takes it. Zero for another rank's range of experts: the first rank's problem
  // has the count.
  int64_t uses = 1;
};

// The problems that the ranks of such a deployment prepare, each once. `model` is a folder or a hub name, of which only
// the configs are read. The sizes are upper bounds: see buckets_of in plan/ladder.h. Where `cpu` reads weights in place
// it cannot stack them, and so has other gemm problems than the rest. So has a card that multiplies FP4.
//
// Parallel flags that don't fit the model are refused with the nearest ones that do.
std::vector<ModelProblem> model_problems(const std::string& model, DeviceKind device,
                                         const Deployment& deployment = {});
// How often the first rank launches those problems.
ModelSteps model_steps(const std::string& model, const DeviceInfo& device, const Deployment& deployment);
// Only refuses such flags.
void check_sharding(const std::string& model, const Deployment& deployment);

}  // namespace tilewright
