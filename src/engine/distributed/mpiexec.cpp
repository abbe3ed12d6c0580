#include "engine/distributed/mpiexec.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <random>
#include <string_view>

#include "engine/distributed/mpi_calls.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/strings.h"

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
  std::vector<std::string> variables = current_environment();
  std::erase_if(variables, is_of_outer_launcher);
  for (const std::string& setting : open_mpi_settings(folder)) {
    const std::string name = setting.substr(0, setting.find('=') + 1);
    const auto sets_it = [&](const std::string& variable) { return variable.starts_with(name); };
    if (std::ranges::none_of(variables, sets_it)) variables.push_back(setting);
  }
  return variables;
}

}  // namespace

Mpiexec::Mpiexec(int64_t ranks, const std::vector<std::string>& command)
    : folder_(fmt::format("{}/tilewright-ranks-{:x}", environment_variable("TMPDIR").value_or("/tmp"),
                          std::random_device()())) {
  std::vector<std::string> words{find_mpiexec(), "-n", std::to_string(ranks)};
  words.insert(words.end(), command.begin(), command.end());
  const FileDescriptor no_input = FileDescriptor::open("/dev/null", O_RDONLY);
  process_.emplace(Subprocess::Options{
      .command = words,
      .environment = environment_of_ranks(folder_),
      .files = {no_input.get(), output_.get(), output_.get()},
      // Ctrl-C must not reach it, since it would end the ranks without letting them finish their requests.
      .group = Subprocess::Group::own_session,
      .parent_death_signal = SIGTERM,
      .unblock_signals = true});
}

Mpiexec::~Mpiexec() {
  process_.reset();
  // It removes this itself, unless it was killed.
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

void Mpiexec::terminate() { process_->signal(SIGTERM); }

}  // namespace tilewright
