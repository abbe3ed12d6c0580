#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/problem.h"
#include "engine/limits.h"
#include "ops/ladder.h"
#include "tools/cli/command.h"

namespace tilewright::cli {

// The PROBLEMS of a command: problem lines, --file, and --model with the engine's limits.
class ProblemOptions {
 public:
  void declare(Options& options);
  // All of them, in the order of lines, files and model. Throws `invalid_input` for the first bad one, or for none.
  std::vector<Problem> read() const;

 private:
  std::vector<std::string> lines_;
  std::vector<std::string> files_;
  std::optional<std::string> model_;
  EngineLimits limits_;
};

// The flags that size an engine.
void declare_limits(Options& options, EngineLimits& limits);
// --tier and --config.
void declare_tier(Options& options, PlanOptions& plan);
void declare_config(Options& options, PlanOptions& plan);

// Calls `action` for each problem. If it throws, the error is reported and the next problem still runs.
ExitStatus for_each_problem(const std::vector<Problem>& problems, const std::function<void(const Problem&)>& action);

}  // namespace tilewright::cli
