#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/problem.h"
#include "engine/config/model_problems.h"
#include "plan/ladder.h"
#include "tools/cli/command.h"
#include "tools/cli/options/deployment.h"
#include "tools/cli/options/peers.h"

namespace tilewright::cli {

// The PROBLEMS of a command: problem lines, --file, and --model with the flags of a deployment.
class ProblemOptions {
 public:
  void declare(Options& options);
  // All of them, in the order of lines, files and model. Throws `invalid_input` for the first bad one, or for none.
  std::vector<Problem> read(Platform platform) const;
  std::vector<ModelProblem> read_with_uses(Platform platform) const;
  bool names_model() const { return model_.has_value(); }

 private:
  std::vector<std::string> lines_;
  std::vector<std::string> files_;
  PeerOptions peers_;
  std::optional<std::string> model_;
  DeploymentOptions deployment_;
};

// --tier and --config.
void declare_tier(Options& options, PlanOptions& plan);
void declare_config(Options& options, PlanOptions& plan);

// --all-buckets, and what it asks for: every bucket that a plan for each problem would have.
void declare_all_buckets(Options& options, bool& all_buckets);
std::vector<Problem> all_buckets_of(const std::vector<Problem>& problems, const Target& target);

// Calls `action` for each problem. If it throws, the error is reported and the next problem still runs.
ExitStatus for_each_problem(const std::vector<Problem>& problems, const std::function<void(const Problem&)>& action);

}  // namespace tilewright::cli
