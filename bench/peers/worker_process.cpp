#include "bench/peers/worker_process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <system_error>
#include <thread>
#include <utility>

#include "bench/peers/protocol.h"
#include "support/error.h"
#include "support/strings.h"

namespace tilewright::peers {
namespace {

using namespace std::chrono_literals;

[[noreturn]] void fail_to_start() {
  fail(ErrorKind::io, "cannot start a process: {}", std::generic_category().message(errno));
}

// Runs between fork and exec, so it allocates nothing. `descriptors[i]` becomes descriptor i + 1.
[[noreturn]] void become_worker(char* const* words, std::array<int, 4> descriptors) {
  static_assert(kChannelDescriptor == 3 && kOperandsDescriptor == 4);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setpgid(0, 0);
  // Dumping gigabytes of operands would turn a crash into a hang.
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  // Out of the way first, since one may have the number that another is to get.
  for (int& descriptor : descriptors) descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, kOperandsDescriptor + 1);
  for (int i = 0; i < std::ssize(descriptors); ++i) dup2(descriptors[i], i + 1);
  execv(words[0], words);
  _exit(127);
}

}  // namespace

WorkerProcess::WorkerProcess(const std::vector<std::string>& command, const MemoryFile& operands) {
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](const auto& word) { return const_cast<char*>(word.c_str()); });
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail_to_start();
  child_ = fork();
  if (child_ < 0) fail_to_start();
  if (child_ == 0) become_worker(words.data(), {log_.descriptor(), log_.descriptor(), ends[1], operands.descriptor()});
  close(ends[1]);
  channel_ = ends[0];
}

WorkerProcess::~WorkerProcess() {
  if (child_ != 0) stop();
  close(channel_);
}

void WorkerProcess::send(const std::string& line, std::chrono::seconds patience) {
  patience_ = patience;
  deadline_ = Clock::now() + patience;
  // If this fails, no answer comes, and `receive` says why.
  const std::string text = line + "\n";
  ::send(channel_, text.data(), text.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::string WorkerProcess::receive() {
  std::string line;
  while (!line.ends_with('\n')) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now());
    pollfd wanted{.fd = channel_, .events = POLLIN};
    const int ready = poll(&wanted, 1, static_cast<int>(std::max(left, 0ms).count()));
    if (ready < 0) continue;
    if (ready == 0) throw Dropped{status::kHung, fmt::format("no answer in {} s{}", patience_.count(), last_words())};
    std::array<char, 4096> piece;
    const ssize_t count = read(channel_, piece.data(), piece.size());
    if (count <= 0) {
      const std::string end = stop();
      throw Dropped{status::kCrashed, end + last_words()};
    }
    line.append(piece.data(), count);
  }
  return line;
}

std::string WorkerProcess::stop() {
  const pid_t child = std::exchange(child_, 0);
  kill(-child, SIGKILL);
  kill(child, SIGKILL);  // it may not have its group yet
  // A process that is stuck in a GPU's driver outlives the signal.
  const auto deadline = Clock::now() + 10s;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (Clock::now() > deadline) return "it can't be killed";
    std::this_thread::sleep_for(2ms);
  }
  if (WIFSIGNALED(status)) return fmt::format("signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  return fmt::format("exit status {}", WEXITSTATUS(status));
}

std::string WorkerProcess::last_words() const {
  constexpr int64_t kMaxBytes = 400;
  const int64_t size = log_.size();
  std::string tail(std::min(size, kMaxBytes), '\0');
  log_.read(size - std::ssize(tail), std::as_writable_bytes(std::span(tail)));
  return trim(tail).empty() ? "" : fmt::format("; its last output: {}", trim(tail));
}

}  // namespace tilewright::peers
