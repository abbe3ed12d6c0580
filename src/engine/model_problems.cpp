#include "engine/model_problems.h"

#include "engine/runner.h"

namespace tilewright {

std::vector<Problem> model_problems(const std::string& model, Platform platform, const EngineLimits& limits) {
  ModelFiles files(model);
  Pipeline pipeline(ModelConfig::read(files), limits, platform);
  std::vector<Problem> problems;
  for (const Operation& operation : pipeline.blueprint.operations()) problems.push_back(operation.problem);
  return problems;
}

}  // namespace tilewright
