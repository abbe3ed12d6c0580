#include "support/subprocess.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>

#include "support/environment.h"
#include "support/error.h"
#include "support/strings.h"

namespace tilewright {
namespace fs = std::filesystem;
namespace {

std::string cause_of(int error_number) { return std::generic_category().message(error_number); }

bool is_executable(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && access(path.c_str(), X_OK) == 0;
}

std::string read_to_end(int descriptor) {
  std::string text;
  std::array<char, 4096> piece;
  while (true) {
    const ssize_t count = read(descriptor, piece.data(), piece.size());
    if (count > 0) {
      text.append(piece.data(), count);
    } else if (count == 0 || errno != EINTR) {
      return text;
    }
  }
}

std::string wait_for(pid_t child) {
  int status = 0;
  // If the host program ignores SIGCHLD, the status is lost. That counts as a success, and the output decides.
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFSIGNALED(status)) return fmt::format("signal {}", WTERMSIG(status));
  return WEXITSTATUS(status) == 0 ? "" : fmt::format("exit status {}", WEXITSTATUS(status));
}

}  // namespace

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
  std::vector<char*> words{const_cast<char*>(program.c_str())};
  for (const std::string& argument : arguments) words.push_back(const_cast<char*>(argument.c_str()));
  words.push_back(nullptr);

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {.failure = cause_of(errno)};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addchdir_np(&actions, folder.c_str());
  pid_t child = 0;
  const int error_number = posix_spawn(&child, program.c_str(), &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  ProgramResult result{.output = read_to_end(ends[0])};
  close(ends[0]);
  result.failure = error_number != 0 ? cause_of(error_number) : wait_for(child);
  return result;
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
  std::ofstream stream(file, std::ios::binary);
  if (!(stream << contents).flush()) {
    const std::string cause = cause_of(errno);
    fail(ErrorKind::io, "cannot write {}: {}", printable(file.string()), cause);
  }
  return file;
}

}  // namespace tilewright
