#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tilewright {

struct ExitStatus {
  bool failed = false;  // not if the status is lost, as it is in a host program that ignores SIGCHLD
  std::string text;     // like "exited with status 1" or "crashed (Segmentation fault)"
};

// A child process, which is killed at the end of the scope. No shell is involved, so arguments arrive as they are.
class Subprocess {
 public:
  // A group or a session of its own keeps Ctrl-C from the child, and lets its children be killed with it.
  enum class Group { inherited, own, own_session };
  static constexpr int kInherited = -1;

  struct Options {
    std::vector<std::string> command;                     // the program's path, and its arguments
    std::string name;                                     // for argv[0], in place of the path
    std::optional<std::vector<std::string>> environment;  // as NAME=value, in place of this process's
    std::filesystem::path folder;                         // empty means the current one
    std::vector<int> files;                               // files[i] becomes its descriptor i, unless it is kInherited
    Group group = Group::inherited;
    int parent_death_signal = 0;  // it gets this when the thread that started it ends
    bool unblock_signals = false;
    bool dump_core = true;
  };

  // Safe in a threaded program that holds a GPU context. Throws `io` if the program can't be started.
  explicit Subprocess(const Options& options);
  // Runs `task`, which gives the exit status, in a forked copy of this process. That must have no other thread.
  explicit Subprocess(const std::function<int()>& task);
  ~Subprocess() { kill(); }
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;

  bool has_ended() { return reap(false); }
  ExitStatus wait();
  // Does nothing once it has ended.
  void signal(int number);
  // With SIGKILL, and its group too if it has its own. If it has ended already, the status says how.
  ExitStatus kill();

 private:
  bool reap(bool blocking);

  pid_t pid_ = 0;
  bool leads_group_ = false;
  std::optional<ExitStatus> status_;
};

// This process's, as NAME=value.
std::vector<std::string> current_environment();

// The absolute path of an executable, given a path or a name to look for on PATH.
std::optional<std::filesystem::path> find_program(std::string_view name);

struct ProgramResult {
  std::string failure;  // like "exited with status 1"; empty after a success
  std::string output;   // standard output and standard error together
};

// Runs `program` in `folder` and waits for it.
ProgramResult run_program(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                          const std::filesystem::path& folder);

// A new private folder under TMPDIR, removed with its contents at the end of the scope.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  // Returns the file's path.
  std::filesystem::path write(std::string_view name, std::string_view contents) const;

 private:
  std::filesystem::path path_;
};

}  // namespace tilewright
