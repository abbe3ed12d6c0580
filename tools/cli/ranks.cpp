#include "tools/cli/ranks.h"

#include <csignal>
#include <optional>

#include "engine/collectives/nccl.h"
#include "engine/distributed/launcher.h"
#include "engine/engine.h"
#include "engine/run/model_problems.h"
#include "support/log.h"

namespace tilewright::cli {
namespace {

struct Invocation {
  std::vector<std::string> arguments;
  std::optional<LauncherSocket> launcher_socket;  // if this program started this process
};

Invocation& invocation() {
  static Invocation instance;
  return instance;
}

ExitStatus run_as_rank(const RankedJob& job, const LauncherSocket* launcher_socket) {
  // A closed output is then an error that can be told, and not a rank's death.
  std::signal(SIGPIPE, SIG_IGN);
  Nccl::set_environment();
  Cluster cluster(job.deployment.parallelism, launcher_socket, job.deployment.run.watchdog_seconds,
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
    cluster.handshake();
    ExitStatus status = ExitStatus::success;
    if (rank == 0) {
      status = job.lead({cluster.device_name(job.device), &cluster});
    } else {
      run_worker(cluster, job.model, job.device, job.deployment);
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
    invocation().launcher_socket = LauncherSocket::connect(words.back(), invocation().arguments);
  } else {
    invocation().arguments = std::move(words);
  }
  return invocation().arguments;
}

ExitStatus run_on_ranks(const RankedJob& job) {
  const Parallelism& parallelism = job.deployment.parallelism;
  if (parallelism.is_one_device()) return job.lead({job.device});
  if (invocation().launcher_socket) return run_as_rank(job, &*invocation().launcher_socket);
  check_sharding(job.model, job.deployment);
  const int64_t started = processes_of_outside_launcher();
  if (started == 1) return static_cast<ExitStatus>(launch_ranks(parallelism.processes(), invocation().arguments));
  if (started != parallelism.processes()) {
    fail(ErrorKind::invalid_input, "{} needs {} processes, but {} were started; give the launcher -n {}",
         parallelism.flags(), parallelism.processes(), started, parallelism.processes());
  }
  return run_as_rank(job, nullptr);
}

}  // namespace tilewright::cli
