#include "support/subprocess.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "support/clock.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/file_descriptor.h"
#include "support/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

std::string cause_of(int error_number) { return std::generic_category().message(error_number); }

bool is_executable(const fs::path& path) { return is_file(path) && access(path.c_str(), X_OK) == 0; }

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](const auto& word) { return const_cast<char*>(word.c_str()); });
  return pointers;
}

// Starts a program with vfork. fork would copy the page tables of a GPU's mappings and run every library's fork
// handlers, and posix_spawn can't set the parent-death signal. The child shares this memory until its exec, so all
// that it needs is allocated here, and it makes only system calls.
class Spawn {
 public:
  explicit Spawn(const Subprocess::Options& options)
      : options_(options), arguments_(pointers_to(options.command)), files_(options.files) {
    if (!options.name.empty()) arguments_.front() = const_cast<char*>(options.name.c_str());
    if (options.environment) environment_ = pointers_to(*options.environment);
  }

  pid_t run() {
    // A signal handler in the child would write to this process's memory.
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &mask_);
    const pid_t child = vfork();  // NOLINT(bugprone-unsafe-functions, clang-analyzer-security.insecureAPI.vfork)
    if (child == 0) exec();
    if (child < 0) error_ = errno;
    pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
    if (error_ == 0) return child;
    if (child > 0) waitpid(child, nullptr, 0);
    fail(ErrorKind::io, "cannot start {}: {}", printable(options_.command.front()), cause_of(error_));
  }

 private:
  // Not inlined, so that the child keeps off the frame that the parent returns to.
  [[noreturn, gnu::noinline]] void exec() {
    using enum Subprocess::Group;
    if (options_.group != inherited) check(options_.group == own ? setpgid(0, 0) : setsid());
    if (options_.parent_death_signal != 0) {
      prctl(PR_SET_PDEATHSIG, options_.parent_death_signal);
      if (getppid() != parent_) _exit(EXIT_FAILURE);
    }
    const rlimit none{};
    if (!options_.dump_core) setrlimit(RLIMIT_CORE, &none);
    if (!options_.folder.empty()) check(chdir(options_.folder.c_str()));
    place_files();
    restore_signals();
    execve(options_.command.front().c_str(), arguments_.data(), options_.environment ? environment_.data() : environ);
    give_up();
  }

  void place_files() {
    const int count = static_cast<int>(files_.size());
    // Out of the way first, since one may have the number that another is to get.
    for (int& file : files_) {
      if (file != Subprocess::kInherited) file = check(fcntl(file, F_DUPFD_CLOEXEC, count));
    }
    for (int number = 0; number < count; ++number) {
      if (files_[number] != Subprocess::kInherited) check(dup2(files_[number], number));
    }
  }

  void restore_signals() const {
    const struct sigaction by_default{};
    for (int number = 1; number < NSIG; ++number) {
      struct sigaction action{};
      sigaction(number, nullptr, &action);
      if (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) sigaction(number, &by_default, nullptr);
    }
    sigset_t mask = mask_;
    if (options_.unblock_signals) sigemptyset(&mask);
    pthread_sigmask(SIG_SETMASK, &mask, nullptr);
  }

  int check(int result) {
    if (result < 0) give_up();
    return result;
  }

  [[noreturn]] void give_up() {
    error_ = errno;
    _exit(EXIT_FAILURE);
  }

  const Subprocess::Options& options_;
  std::vector<char*> arguments_, environment_;
  std::vector<int> files_;
  pid_t parent_ = getpid();
  sigset_t mask_{};
  volatile int error_ = 0;  // the child sets it
};

ExitStatus describe(int status) {
  if (WIFSIGNALED(status)) return {true, fmt::format("crashed ({})", strsignal(WTERMSIG(status)))};
  return {status != 0, fmt::format("exited with status {}", WEXITSTATUS(status))};
}

}  // namespace

Subprocess::Subprocess(const Options& options)
    : pid_(Spawn(options).run()), leads_group_(options.group != Group::inherited) {}

Subprocess::Subprocess(const std::function<int()>& task) : pid_(fork()) {
  if (pid_ < 0) fail(ErrorKind::io, "cannot start a process: {}", cause_of(errno));
  // Neither an exception nor exit may run the destructors, which are the parent's, as the buffered output is.
  if (pid_ == 0) [&]() noexcept { _exit(task()); }();
}

bool Subprocess::reap(bool blocking) {
  if (status_) return true;
  int status = 0;
  const pid_t reaped = waitpid(pid_, &status, blocking ? 0 : WNOHANG);
  if (reaped > 0) status_ = describe(status);
  if (reaped < 0 && errno != EINTR) status_ = ExitStatus{false, "was lost"};
  return status_.has_value();
}

ExitStatus Subprocess::wait() {
  while (!reap(true)) {
  }
  return *status_;
}

void Subprocess::signal(int number) {
  if (!has_ended()) ::kill(pid_, number);
}

ExitStatus Subprocess::kill() {
  // Before it is reaped, since its id may then be another's.
  if (!status_) ::kill(leads_group_ ? -pid_ : pid_, SIGKILL);
  // A process that is stuck in a driver may take any time to die, and is then left to it.
  constexpr double kTimeoutSeconds = 10;
  for (const double deadline = steady_seconds() + kTimeoutSeconds; !has_ended();) {
    if (steady_seconds() > deadline) status_ = ExitStatus{true, "could not be killed"};
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return *status_;
}

std::vector<std::string> current_environment() {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) variables.emplace_back(*variable);
  return variables;
}

std::optional<fs::path> find_program(std::string_view name) {
  if (name.find('/') != std::string_view::npos) {
    return is_executable(name) ? std::optional(fs::absolute(name)) : std::nullopt;
  }
  const std::string folders = environment_variable("PATH").value_or("/usr/bin:/bin");
  for (const std::string_view folder : split(folders, ':')) {
    const fs::path candidate = fs::path(folder) / name;
    if (!folder.empty() && is_executable(candidate)) return fs::absolute(candidate);
  }
  return std::nullopt;
}

ProgramResult run_program(const fs::path& program, const std::vector<std::string>& arguments, const fs::path& folder) {
  try {
    const FileDescriptor no_input = FileDescriptor::open("/dev/null", O_RDONLY);
    auto [reader, writer] = FileDescriptor::pipe();
    Subprocess::Options options{
        .command = {program}, .folder = folder, .files = {no_input.get(), writer.get(), writer.get()}};
    options.command.insert(options.command.end(), arguments.begin(), arguments.end());
    Subprocess child(options);
    writer = FileDescriptor();
    ProgramResult result;
    while (reader.read_some(result.output)) {
    }
    if (const ExitStatus status = child.wait(); status.failed) result.failure = status.text;
    return result;
  } catch (const Error& error) {
    return {.failure = error.what()};
  }
}

ScratchFolder::ScratchFolder() {
  const fs::path parent = environment_variable("TMPDIR").value_or("/tmp");
  std::string pattern = parent / "tilewright-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) {
    const std::string cause = cause_of(errno);
    fail(ErrorKind::io, "cannot create a folder in {}: {}; set TMPDIR", printable(parent.string()), cause);
  }
  path_ = fs::canonical(pattern);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path ScratchFolder::write(std::string_view name, std::string_view contents) const {
  fs::path file = path_ / name;
  FileDescriptor::open(file, O_WRONLY | O_CREAT | O_TRUNC).write(contents);
  return file;
}

}  // namespace tilewright
