#include "engine/model_problems.h"

#include "engine/runner.h"

namespace tilewright {

std::vector<ModelProblem> model_problems(const std::string& model, Platform platform, const EngineLimits& limits) {
  ModelFiles files(model);
  Pipeline pipeline(ModelConfig::read(files), limits, platform);
  std::vector<ModelProblem> problems;
  for (const Operation& operation : pipeline.blueprint.operations()) {
    problems.push_back({operation.problem, operation.uses});
  }
  return problems;
}

}  // namespace tilewright
