#include "jit/child_processes.h"

#include <poll.h>

#include <list>
#include <map>
#include <utility>
#include <vector>

#include "support/file_descriptor.h"
#include "support/subprocess.h"

namespace tilewright {
namespace {

// A child's report starts with one of these.
constexpr char kReturned = '+';
constexpr char kThrew = '-';

int run_and_report(const std::function<std::string()>& task, const FileDescriptor& pipe) {
  std::string report;
  try {
    report = kReturned + task();
  } catch (const std::exception& error) {
    report = kThrew + std::string(error.what());
  }
  pipe.write(report);
  return 0;
}

class Child {
 public:
  Child(size_t index, const std::function<std::string()>& task,
        std::pair<FileDescriptor, FileDescriptor> pipe = FileDescriptor::pipe())
      : index_(index), reader_(std::move(pipe.first)), process_([&] {
          // So that a write fails once the parent has gone.
          reader_ = FileDescriptor();
          return run_and_report(task, pipe.second);
        }) {}

  size_t index() const { return index_; }
  int descriptor() const { return reader_.get(); }
  // Returns false once the report has ended.
  bool read_more() { return reader_.read_some(report_); }

  ChildResult result() {
    if (const ExitStatus status = process_.wait(); status.failed) return {false, "its process " + status.text};
    if (report_.empty()) return {false, "its process ended without a result"};
    return {report_.front() == kReturned, report_.substr(1)};
  }

 private:
  size_t index_;
  FileDescriptor reader_;
  Subprocess process_;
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
