#include "support/workers/worker.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <mutex>
#include <span>
#include <thread>

#include "support/clock.h"
#include "support/error.h"
#include "support/log.h"
#include "support/strings.h"

namespace tilewright {
namespace {

// What a worker sends: any number of kLog (level, text), and then kAnswer (fields) or kError (kind, text).
constexpr const char* kLog = "log";
constexpr const char* kAnswer = "answer";
constexpr const char* kError = "error";
// For `ps`.
constexpr const char* kProcessName = "tilewright";

template <class Enum>
WorkerMessage tagged(const char* tag, Enum value, const std::string& text) {
  return {tag, std::to_string(static_cast<int>(value)), text};
}

void pass_on_log(const WorkerMessage& message) {
  const auto level = static_cast<LogLevel>(std::stoi(message.at(1)));
  // Every worker would warn of the same things.
  level == LogLevel::warning ? warn_once(message.at(2), message.at(2)) : write_log(level, message.at(2));
}

// This process's environment, with TMPDIR replaced if `setting` is not empty.
std::vector<char*> environment_with(std::string& setting) {
  std::vector<char*> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (setting.empty() || !std::string_view(*variable).starts_with("TMPDIR=")) variables.push_back(*variable);
  }
  if (!setting.empty()) variables.push_back(setting.data());
  variables.push_back(nullptr);
  return variables;
}

// Returns an error number. The socket becomes the worker's standard input.
int spawn(const Worker::Options& options, int socket, pid_t& process) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  std::string name = kProcessName;
  std::vector<char*> words{name.data()};
  for (const std::string& word : std::span(options.command).subspan(1))
    words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  std::string scratch = options.scratch_folder.empty() ? "" : "TMPDIR=" + options.scratch_folder.string();
  const int error_number = posix_spawn(&process, options.command.at(0).c_str(), &actions, &attributes, words.data(),
                                       environment_with(scratch).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error_number;
}

// A process that is stuck in a driver may take any time to die, and is then left to it.
std::string reap(pid_t process) {
  constexpr double kPatienceSeconds = 10;
  int status = 0;
  pid_t reaped = 0;
  for (const double ends = steady_seconds() + kPatienceSeconds; reaped == 0 && steady_seconds() < ends;) {
    reaped = waitpid(process, &status, WNOHANG);
    if (reaped == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  if (reaped != process) return "was lost";
  if (WIFSIGNALED(status)) return fmt::format("crashed ({})", strsignal(WTERMSIG(status)));
  return fmt::format("exited with status {}", WEXITSTATUS(status));
}

WorkerMessage answer_or_error(const std::function<WorkerMessage(const WorkerMessage&)>& answer,
                              const WorkerMessage& request) {
  try {
    WorkerMessage reply = answer(request);
    reply.insert(reply.begin(), kAnswer);
    return reply;
  } catch (const Error& error) {
    return tagged(kError, error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    return tagged(kError, ErrorKind::out_of_memory, "out of host memory");
  } catch (const std::exception& error) {
    return tagged(kError, ErrorKind::internal, error.what());
  }
}

// Returns the socket to the parent.
int become_worker() {
  struct stat input{};
  if (fstat(STDIN_FILENO, &input) != 0 || !S_ISSOCK(input.st_mode) || getpgrp() != getpid()) {
    fail(ErrorKind::invalid_input, "only Tilewright itself can start a worker");
  }
  // A child that held the socket would hide this process's death from the parent.
  const int socket = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  // Whatever a driver prints must not mix with the parent's results.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  prctl(PR_SET_NAME, kProcessName);
  // A worker that is stopped must wake to see that its parent has gone. This also comes when only the thread that
  // started it ends, so it can't be SIGKILL.
  prctl(PR_SET_PDEATHSIG, SIGCONT);
  // Crashes are expected here, and a core holds gigabytes of operands.
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  return socket;
}

[[noreturn]] void end_own_group() {
  kill(0, SIGKILL);
  _exit(EXIT_FAILURE);
}

}  // namespace

void Worker::start() {
  std::array<int, 2> ends{};
  int error_number = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? 0 : errno;
  if (error_number == 0) {
    channel_.emplace(ends[0]);
    error_number = spawn(options_, ends[1], process_);
    close(ends[1]);
  }
  if (error_number == 0) return;
  channel_.reset();
  fail(ErrorKind::io, "cannot start {} as a worker: {}", printable(options_.command.at(0)),
       std::generic_category().message(error_number));
}

std::string Worker::end() {
  if (!is_running()) return {};
  kill(-process_, SIGKILL);
  channel_.reset();
  return reap(process_);
}

WorkerMessage Worker::next_message(double ends, double seconds) {
  while (!options_.should_stop()) {
    if (auto message = channel_->receive(kTickSeconds)) return std::move(*message);
    if (channel_->is_closed()) fail(ErrorKind::device, "its worker {}", end());
    if (steady_seconds() > ends) {
      end();
      fail(ErrorKind::device, "its worker gave no answer in {:.1f} s, and was ended", seconds);
    }
  }
  end();
  throw Stopped();
}

WorkerMessage Worker::ask(const WorkerMessage& request, double seconds) {
  if (!is_running()) start();
  const double ends = steady_seconds() + seconds;
  channel_->send(request, seconds);
  WorkerMessage message = next_message(ends, seconds);
  for (; message.at(0) == kLog; message = next_message(ends, seconds)) pass_on_log(message);
  if (message[0] == kError) throw Error(static_cast<ErrorKind>(std::stoi(message.at(1))), message.at(2));
  message.erase(message.begin());
  return message;
}

void serve_parent(const std::function<WorkerMessage(const WorkerMessage&)>& answer) {
  Channel channel(become_worker());
  // However the parent ends, its end of the socket closes, unless it has forked a process that holds a copy.
  std::thread([&channel, parent = getppid()] {
    while (!channel.closes_within(kTickSeconds) && getppid() == parent) {
    }
    end_own_group();
  }).detach();
  std::mutex sending;
  const auto send = [&](const WorkerMessage& message) {
    const std::lock_guard lock(sending);
    channel.send(message);
  };
  set_log_sink([&](LogLevel level, const std::string& text) { send(tagged(kLog, level, text)); });
  while (!channel.is_closed()) {
    constexpr double kIdleSeconds = 3600;
    if (const auto request = channel.receive(kIdleSeconds)) send(answer_or_error(answer, *request));
  }
  end_own_group();
}

}  // namespace tilewright
