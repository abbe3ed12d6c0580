#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/config/deployment.h"
#include "engine/distributed/cluster.h"
#include "tools/cli/command.h"

namespace tilewright::cli {

// Comes first in the program. Gives the user's arguments, which a rank that this program started gets from its
// launcher.
std::vector<std::string> users_arguments(std::vector<std::string> words);

// What rank 0 has to work with.
struct Lead {
  std::string device;          // the one that it opens
  Cluster* cluster = nullptr;  // null if it is the only rank
};

struct RankedJob {
  std::string model, device;
  Deployment deployment;
  // Rank 0's work, which builds one Engine.
  std::function<ExitStatus(const Lead&)> lead;
  // On any thread of rank 0, just before all ranks exit because one has failed.
  std::function<void(const Error&)> on_failure = [](const Error&) {};
};

// Runs a command on as many ranks as its flags ask for. This process is the only one, or one of those that a launcher
// has started, or else it becomes their launcher.
ExitStatus run_on_ranks(const RankedJob& job);

}  // namespace tilewright::cli
