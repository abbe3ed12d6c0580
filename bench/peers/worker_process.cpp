#include "bench/peers/worker_process.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "bench/peers/protocol.h"
#include "support/error.h"
#include "support/strings.h"

namespace tilewright::peers {

using namespace std::chrono_literals;

WorkerProcess::WorkerProcess(const std::vector<std::string>& command, const FileDescriptor& operands) {
  static_assert(kChannelDescriptor == 3 && kOperandsDescriptor == 4);
  auto [ours, theirs] = FileDescriptor::socket_pair();
  channel_ = std::move(ours);
  try {
    process_.emplace(
        Subprocess::Options{.command = command,
                            .files = {Subprocess::kInherited, log_.get(), log_.get(), theirs.get(), operands.get()},
                            .group = Subprocess::Group::own,
                            .parent_death_signal = SIGKILL,
                            // Dumping gigabytes of operands would turn a crash into a hang.
                            .dump_core = false});
  } catch (const Error& error) {
    log_.write(error.what());  // for `receive`, so that it costs only this peer
  }
}

void WorkerProcess::send(const std::string& line, std::chrono::seconds timeout) {
  timeout_ = timeout;
  deadline_ = Clock::now() + timeout;
  // If this fails, no answer comes, and `receive` says why.
  const std::string text = line + "\n";
  ::send(channel_.get(), text.data(), text.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::string WorkerProcess::receive() {
  std::string line;
  while (!line.ends_with('\n')) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now());
    pollfd wanted{.fd = channel_.get(), .events = POLLIN};
    const int ready = poll(&wanted, 1, static_cast<int>(std::max(left, 0ms).count()));
    if (ready < 0) continue;
    if (ready == 0) throw Dropped{status::kHung, fmt::format("no answer in {} s{}", timeout_.count(), last_output())};
    if (!channel_.read_some(line)) {
      const std::string end = process_ ? process_->kill().text : "did not start";
      throw Dropped{status::kCrashed, "its process " + end + last_output()};
    }
  }
  return line;
}

std::string WorkerProcess::last_output() const {
  constexpr int64_t kMaxBytes = 400;
  const std::string tail = log_.contents(std::max<int64_t>(log_.size() - kMaxBytes, 0));
  return trim(tail).empty() ? "" : fmt::format("; its last output: {}", trim(tail));
}

}  // namespace tilewright::peers
