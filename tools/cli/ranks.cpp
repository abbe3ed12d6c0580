#include "tools/cli/ranks.h"

#include <csignal>
#include <optional>

#include "engine/collectives/nccl.h"
#include "engine/config/model_problems.h"
#include "engine/distributed/launcher.h"
#include "engine/engine.h"
#include "support/log.h"

namespace tilewright::cli {
namespace {

struct Invocation {
  std::vector<std::string> arguments;
  std::optional<Lifeline> lifeline;  // if this program started this process
};

Invocation& invocation() {
  static Invocation instance;
  return instance;
}

ExitStatus run_as_rank(const RankedJob& job, const Lifeline* lifeline) {
  // A closed output is then an error that can be told, and not a rank's death.
  std::signal(SIGPIPE, SIG_IGN);
  Nccl::set_environment();
  Cluster cluster(job.deployment.parallelism, lifeline, job.deployment.run.watchdog_seconds,
                  [&job](const Error& error) {
                    const ExitStatus status = report_error(error);
                    job.on_failure(error);
                    return static_cast<int>(status);
                  });
  const int rank = cluster.world().rank();
  if (rank != 0)
    set_log_sink([rank](LogLevel level, const std::string& message) {
      write_to_stderr(level, fmt::format("rank {}: {}", rank, message));
    });
  try {
    cluster.settle();
    ExitStatus status = ExitStatus::success;
    if (rank == 0) {
      status = job.lead({cluster.device_name(job.device), &cluster});
    } else {
      work_as_rank(cluster, job.model, job.device, job.deployment);
    }
    cluster.finish(static_cast<int>(status));
    return status;
  } catch (const std::exception& exception) {
    cluster.watchdog().fail(exception);
  }
}

}  // namespace

std::vector<std::string> users_arguments(std::vector<std::string> words) {
  if (words.size() == 2 && words.front() == kRankFlag) {
    invocation().lifeline = Lifeline::connect(words.back(), invocation().arguments);
  } else {
    invocation().arguments = std::move(words);
  }
  return invocation().arguments;
}

ExitStatus run_on_ranks(const RankedJob& job) {
  const Parallelism& parallelism = job.deployment.parallelism;
  if (parallelism.is_one_device()) return job.lead({job.device});
  if (invocation().lifeline) return run_as_rank(job, &*invocation().lifeline);
  check_split(job.model, job.deployment);
  const int64_t started = processes_of_outside_launcher();
  if (started == 1) return static_cast<ExitStatus>(launch_ranks(parallelism.processes(), invocation().arguments));
  if (started != parallelism.processes()) {
    fail(ErrorKind::invalid_input, "{} needs {} processes, but {} were started; give the launcher -n {}",
         parallelism.flags(), parallelism.processes(), started, parallelism.processes());
  }
  return run_as_rank(job, nullptr);
}

}  // namespace tilewright::cli
