#include "jit/child_processes.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <list>
#include <map>
#include <system_error>
#include <utility>
#include <vector>

#include "support/error.h"

namespace tilewright {
namespace {

// A child's report starts with one of these.
constexpr char kReturned = '+';
constexpr char kThrew = '-';

[[noreturn]] void fail_to_start(int cause) {
  fail(ErrorKind::io, "cannot start a process: {}", std::generic_category().message(cause));
}

[[noreturn]] void report_and_exit(const std::function<std::string()>& task, int descriptor) {
  std::string report;
  try {
    report = kReturned + task();
  } catch (const std::exception& error) {
    report = kThrew + std::string(error.what());
  }
  std::FILE* pipe = fdopen(descriptor, "w");
  const bool sent = pipe != nullptr && std::fwrite(report.data(), 1, report.size(), pipe) == report.size();
  // Not exit: the destructors and the buffered output are the parent's.
  _exit(sent && std::fclose(pipe) == 0 ? 0 : 1);
}

class Child {
 public:
  Child(size_t index, const std::function<std::string()>& task) : index_(index) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_to_start(errno);
    id_ = fork();
    const int cause = errno;
    close(ends[id_ > 0 ? 1 : 0]);
    if (id_ == 0) report_and_exit(task, ends[1]);
    if (id_ < 0) {
      close(ends[1]);
      fail_to_start(cause);
    }
    descriptor_ = ends[0];
  }
  ~Child() {
    close(descriptor_);
    if (id_ == 0) return;
    kill(id_, SIGKILL);
    reap();
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  size_t index() const { return index_; }
  int descriptor() const { return descriptor_; }

  // Returns false once the report has ended.
  bool read_more() {
    std::array<char, 1 << 16> piece;
    const ssize_t count = read(descriptor_, piece.data(), piece.size());
    if (count > 0) report_.append(piece.data(), count);
    return count > 0 || (count < 0 && errno == EINTR);
  }

  ChildResult result() {
    const int status = reap();
    if (WIFSIGNALED(status)) return {false, fmt::format("its process died: {}", strsignal(WTERMSIG(status)))};
    if (status != 0 || report_.empty()) return {false, "its process ended without a result"};
    return {report_.front() == kReturned, report_.substr(1)};
  }

 private:
  int reap() {
    int status = 0;
    while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
    id_ = 0;
    return status;
  }

  size_t index_;
  pid_t id_ = 0;
  int descriptor_ = -1;
  std::string report_;
};

// Waits for news from any child, and moves those that have ended to `results`.
void collect(std::list<Child>& children, std::map<size_t, ChildResult>& results) {
  std::vector<pollfd> waits;
  waits.reserve(children.size());
  for (const Child& child : children) waits.push_back({.fd = child.descriptor(), .events = POLLIN, .revents = 0});
  poll(waits.data(), waits.size(), -1);
  auto child = children.begin();
  for (const pollfd& wait : waits) {
    if (wait.revents == 0 || child->read_more()) {
      ++child;
    } else {
      results.emplace(child->index(), child->result());
      child = children.erase(child);
    }
  }
}

}  // namespace

void run_in_children(size_t count, int at_once, const std::function<std::string(size_t)>& task,
                     const std::function<void(size_t, ChildResult)>& finish) {
  std::list<Child> children;
  std::map<size_t, ChildResult> results;
  for (size_t started = 0, finished = 0; finished < count;) {
    for (; started < count && (children.empty() || std::ssize(children) < at_once); ++started) {
      children.emplace_back(started, [&] { return task(started); });
    }
    collect(children, results);
    for (; results.contains(finished); ++finished) finish(finished, std::move(results.extract(finished).mapped()));
  }
}

}  // namespace tilewright
