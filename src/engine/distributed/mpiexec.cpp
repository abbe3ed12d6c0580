#include "engine/distributed/mpiexec.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <random>
#include <string_view>

#include "engine/distributed/mpi_calls.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/strings.h"
#include "support/subprocess.h"

namespace tilewright {
namespace {

std::filesystem::path find_mpiexec() {
  if (const auto named = environment_variable("TILEWRIGHT_MPIEXEC")) {
    if (const auto path = find_program(*named)) return *path;
    fail(ErrorKind::invalid_input, "TILEWRIGHT_MPIEXEC is {}, which is not a program", in_quotes(*named));
  }
  // That of the library which was linked comes first, since another MPI's could not start it.
  for (const std::string_view name :
       std::array<std::string_view, 3>{mpi::installation()->launcher, "mpiexec", "mpirun"}) {
    if (const auto path = find_program(name)) return *path;
  }
  fail(
      ErrorKind::unsupported,
      "several ranks need MPI's launcher, but there is no mpiexec on PATH; install Open MPI (Debian's openmpi-bin), or "
      "set TILEWRIGHT_MPIEXEC");
}

// As variables, they mean nothing to another MPI, and the user's own stand.
std::vector<std::string> open_mpi_settings(const std::string& folder) {
  std::vector<std::string> settings{
      "OMPI_ALLOW_RUN_AS_ROOT=1",
      "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
      // Ranks may outnumber the cores, and each has threads that need more than one.
      "OMPI_MCA_rmaps_base_oversubscribe=1",
      "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
      "OMPI_MCA_hwloc_base_binding_policy=none",
      "PRTE_MCA_hwloc_default_binding_policy=none",
      // On this machine, also within a batch job, with no use of ssh and no port open to others.
      "OMPI_MCA_ras=^slurm,tm,lsf,gridengine",
      "OMPI_MCA_oob_tcp_if_include=lo",
      "OMPI_MCA_pml=ob1",
      "OMPI_MCA_btl=self,vader",
      // Containers forbid one process to read another's memory.
      "OMPI_MCA_btl_vader_single_copy_mechanism=none",
      "OMPI_MCA_smsc=^cma",
      // World does its own waiting.
      "OMPI_MCA_mpi_yield_when_idle=0",
      // Two launchers that share this folder can remove it from under each other.
      "OMPI_MCA_orte_top_session_dir=" + folder,
      // With no such variable, it crashes for a user who has no name, as in some containers.
      "HOME=",
  };
  // Before version 5, it wants an ssh even for this machine.
  if (mpi::installation()->name < "Open MPI v5") settings.emplace_back("OMPI_MCA_plm=isolated");
  return settings;
}

// If this process is itself the only rank of some launcher, the new ones must not take its place there.
bool is_of_outer_launcher(std::string_view variable) {
  constexpr std::array kPrefixes{"OMPI_", "PMIX_", "PMI_"};
  const bool has_one = environment_variable("PMIX_RANK") || environment_variable("PMI_RANK");
  return has_one && std::ranges::any_of(kPrefixes, [&](const char* prefix) { return variable.starts_with(prefix); });
}

std::vector<std::string> environment_of_ranks(const std::string& folder) {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (!is_of_outer_launcher(*variable)) variables.emplace_back(*variable);
  }
  for (const std::string& setting : open_mpi_settings(folder)) {
    const std::string name = setting.substr(0, setting.find('=') + 1);
    const auto sets_it = [&](const std::string& variable) { return variable.starts_with(name); };
    if (std::ranges::none_of(variables, sets_it)) variables.push_back(setting);
  }
  return variables;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  return pointers;
}

[[noreturn]] void become(char* const* words, char* const* variables, int output, pid_t parent) {
  // Ctrl-C must not reach it, since it would end the ranks without letting them finish their requests.
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  if (getppid() == parent) execve(words[0], words, variables);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

Mpiexec::Mpiexec(int64_t ranks, const std::vector<std::string>& command)
    : folder_(fmt::format("{}/tilewright-ranks-{:x}", environment_variable("TMPDIR").value_or("/tmp"),
                          std::random_device()())) {
  std::vector<std::string> words{find_mpiexec(), "-n", std::to_string(ranks)};
  words.insert(words.end(), command.begin(), command.end());
  std::vector<std::string> variables = environment_of_ranks(folder_);
  const std::vector<char*> word_pointers = pointers_to(words), variable_pointers = pointers_to(variables);
  const pid_t parent = getpid();
  output_ = Descriptor(memfd_create("mpiexec", MFD_CLOEXEC));
  pid_ = output_.get() < 0 ? -1 : fork();
  if (pid_ == 0) become(word_pointers.data(), variable_pointers.data(), output_.get(), parent);
  if (pid_ < 0) fail(ErrorKind::io, "cannot start {}: {}", words.front(), std::generic_category().message(errno));
}

Mpiexec::~Mpiexec() {
  if (!has_ended()) {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }
  // It removes this itself, unless it was killed.
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

bool Mpiexec::has_ended() {
  if (pid_ != 0 && waitpid(pid_, nullptr, WNOHANG) != 0) pid_ = 0;
  return pid_ == 0;
}

void Mpiexec::terminate() {
  if (!has_ended()) kill(pid_, SIGTERM);
}

}  // namespace tilewright
