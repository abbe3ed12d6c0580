#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace tilewright {

// The first argument of a rank that launch_ranks starts. The second is the address of its LauncherSocket.
constexpr std::string_view kRankFlag = "--rank-of";

// How many processes mpirun, srun or the like started with this one; 1 if there was no such launcher.
int64_t processes_of_outside_launcher();

// Runs this program again as `count` MPI ranks on this machine, with these arguments and this process's files, and
// passes SIGINT, SIGTERM and SIGHUP on to rank 0. Returns rank 0's exit status once no rank is left. If a signal ended
// rank 0, it ends this process too. Throws if the ranks could not start, or if rank 0 died.
int launch_ranks(int64_t count, std::span<const std::string> arguments);

}  // namespace tilewright
