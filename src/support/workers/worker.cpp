#include "support/workers/worker.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "support/clock.h"
#include "support/error.h"
#include "support/log.h"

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
FileDescriptor become_worker() {
  struct stat input{};
  if (fstat(STDIN_FILENO, &input) != 0 || !S_ISSOCK(input.st_mode) || getpgrp() != getpid()) {
    fail(ErrorKind::invalid_input, "only Tilewright itself can start a worker");
  }
  // A child that held the socket would hide this process's death from the parent.
  FileDescriptor socket(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  // Whatever a driver prints must not mix with the parent's results.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  prctl(PR_SET_NAME, kProcessName);
  return socket;
}

[[noreturn]] void end_own_group() {
  kill(0, SIGKILL);
  _exit(EXIT_FAILURE);
}

}  // namespace

void Worker::start() {
  std::vector<std::string> environment = current_environment();
  if (!options_.scratch_folder.empty()) {
    std::erase_if(environment, [](const std::string& variable) { return variable.starts_with("TMPDIR="); });
    environment.push_back("TMPDIR=" + options_.scratch_folder.string());
  }
  auto [ours, theirs] = FileDescriptor::socket_pair();
  process_.emplace(Subprocess::Options{
      .command = options_.command,
      .name = kProcessName,
      .environment = environment,
      .files = {theirs.get()},
      .group = Subprocess::Group::own,
      // A stopped worker must wake to see that its parent has gone. SIGKILL would also come if only this thread ended.
      .parent_death_signal = SIGCONT,
      // Crashes are expected, and a core holds gigabytes of operands.
      .dump_core = false});
  channel_.emplace(std::move(ours));
}

std::string Worker::end() {
  if (!is_running()) return {};
  const ExitStatus status = process_->kill();
  channel_.reset();
  return status.text;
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
