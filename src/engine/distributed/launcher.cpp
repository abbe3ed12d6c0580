#include "engine/distributed/launcher.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <list>
#include <optional>

#include "engine/distributed/launcher_socket.h"
#include "engine/distributed/mpiexec.h"
#include "engine/distributed/world.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/log.h"
#include "support/strings.h"

namespace tilewright {
namespace {

using Clock = std::chrono::steady_clock;
using Note = LauncherSocket::Note;

// From the first sign of the end until the ranks are killed, and from then until mpiexec is.
constexpr std::chrono::seconds kGrace{4};
constexpr int kPollMilliseconds = 20;

// While it lives, the signals that would end the launcher can be read instead.
class SignalQueue {
 public:
  SignalQueue() {
    sigset_t taken;
    sigemptyset(&taken);
    sigaddset(&taken, SIGCHLD);
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
      struct sigaction before{};
      sigaction(number, nullptr, &before);
      // As it is under nohup.
      if (number != SIGHUP || before.sa_handler != SIG_IGN) sigaddset(&taken, number);
    }
    sigprocmask(SIG_BLOCK, &taken, &before_);
    descriptor_ = FileDescriptor(signalfd(-1, &taken, SFD_NONBLOCK | SFD_CLOEXEC));
  }

  ~SignalQueue() { sigprocmask(SIG_SETMASK, &before_, nullptr); }

  SignalQueue(const SignalQueue&) = delete;
  SignalQueue& operator=(const SignalQueue&) = delete;

  int descriptor() const { return descriptor_.get(); }

  std::optional<int> take() const {
    signalfd_siginfo info{};
    return read(descriptor(), &info, sizeof info) > 0 ? std::optional<int>(info.ssi_signo) : std::nullopt;
  }

 private:
  sigset_t before_{};
  FileDescriptor descriptor_;
};

struct Rank {
  LauncherSocket line;
  pid_t pid;
  int number = -1;  // until it says
};

struct Outcome {
  std::optional<int> status;
  int signal = 0;  // the last that was received
  bool has_started = false;
  std::string mpiexec_output;
};

class Supervisor {
 public:
  Supervisor(int64_t count, std::span<const std::string> arguments)
      : arguments_(arguments),
        listener_(LauncherSocket::listen(address_)),
        mpiexec_(count, {std::filesystem::read_symlink("/proc/self/exe"), std::string(kRankFlag), address_}) {}

  Outcome run() {
    while (!ranks_.empty() || !mpiexec_.has_ended()) {
      wait_for_news();
      while (const auto signal = signals_.take()) pass_on(*signal);
      ranks_.remove_if([this](Rank& rank) { return !hear(rank); });
      if (mpiexec_.has_ended()) begin_to_end(kGrace);
      if (!deadline_ || Clock::now() < *deadline_) continue;
      kill_ranks();
      if (Clock::now() > *deadline_ + kGrace) break;
    }
    outcome_.mpiexec_output = mpiexec_.output();
    return outcome_;
  }

 private:
  void wait_for_news() {
    std::vector<pollfd> watched{{listener_.descriptor(), POLLIN, 0}, {signals_.descriptor(), POLLIN, 0}};
    for (const Rank& rank : ranks_) watched.push_back({rank.line.descriptor(), POLLIN, 0});
    poll(watched.data(), watched.size(), deadline_ ? kPollMilliseconds : -1);
    if ((watched.front().revents & POLLIN) == 0) return;
    if (std::optional<LauncherSocket> line = listener_.accept()) {
      line->hand_over(arguments_, files_);
      const pid_t pid = line->peer();
      ranks_.push_back({std::move(*line), pid});
    }
  }

  const Rank* first_rank() const {
    const auto found = std::ranges::find(ranks_, 0, &Rank::number);
    return found == ranks_.end() ? nullptr : &*found;
  }

  void pass_on(int signal) {
    if (signal == SIGCHLD) return;
    outcome_.signal = signal;
    if (const Rank* first = first_rank()) {
      kill(first->pid, signal);
    } else {
      begin_to_end({});
    }
  }

  // Returns whether it is still there.
  bool hear(Rank& rank) {
    while (const std::optional<Note> note = rank.line.try_receive()) {
      if (note->kind == Note::Kind::rank) {
        rank.number = note->value;
        outcome_.has_started |= rank.number == 0;
      } else if (note->kind == Note::Kind::status) {
        outcome_.status = note->value;
        begin_to_end(kGrace);
      } else {
        if (const Rank* first = first_rank()) first->line.send({Note::Kind::rank_has_died, rank.number});
        // After a success, the others are leaving in good order.
        begin_to_end(rank.number == 0 && outcome_.status != 0 ? Clock::duration() : kGrace);
        return false;
      }
    }
    return true;
  }

  void begin_to_end(Clock::duration grace) {
    deadline_ = std::min(deadline_.value_or(Clock::time_point::max()), Clock::now() + grace);
  }

  // A rank whose line is open is alive, so its number cannot belong to another process.
  void kill_ranks() {
    for (const Rank& rank : ranks_) kill(getpgid(rank.pid) == rank.pid ? -rank.pid : rank.pid, SIGKILL);
    if (!outcome_.has_started && !std::exchange(has_told_mpiexec_, true)) mpiexec_.terminate();
  }

  std::span<const std::string> arguments_;
  std::vector<int> files_ = inherited_files();
  std::string address_;
  SignalQueue signals_;
  LauncherSocket listener_;
  Mpiexec mpiexec_;
  std::list<Rank> ranks_;
  std::optional<Clock::time_point> deadline_;
  bool has_told_mpiexec_ = false;
  Outcome outcome_;
};

// In a container, nobody else might collect the ranks that outlived mpiexec.
void collect_orphans() {
  while (waitpid(-1, nullptr, WNOHANG) > 0) {
  }
}

std::string indented(const std::string& text) {
  std::string lines;
  for (const std::string_view line : split(trim(text), '\n')) lines += "\n  " + printable(line);
  return lines;
}

}  // namespace

int64_t processes_of_outside_launcher() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (const auto count = parse_integer(environment_variable(name).value_or(""))) return std::max<int64_t>(*count, 1);
  }
  return 1;
}

int launch_ranks(int64_t count, std::span<const std::string> arguments) {
  World::require_support();
  // If a parent left it ignored, the end of mpiexec would go unnoticed.
  std::signal(SIGCHLD, SIG_DFL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const Outcome outcome = Supervisor(count, arguments).run();
  collect_orphans();
  if (!outcome.mpiexec_output.empty()) log_at(LogLevel::debug, "mpiexec said:{}", indented(outcome.mpiexec_output));
  if (outcome.status) return *outcome.status;
  if (outcome.signal != 0) {
    // A shell starts its background jobs with SIGINT ignored.
    std::signal(outcome.signal, SIG_DFL);
    std::raise(outcome.signal);
  }
  if (outcome.has_started) fail(ErrorKind::device, "rank 0 has died or stalled, so all ranks have stopped");
  fail(ErrorKind::io, "MPI could not start {} ranks:{}", count, indented(outcome.mpiexec_output));
}

}  // namespace tilewright
