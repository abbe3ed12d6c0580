#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "support/file_descriptor.h"
#include "support/subprocess.h"

namespace tilewright::peers {

using Clock = std::chrono::steady_clock;

// A child process that answers each line with a line. It is killed, with its own children, at the end of the scope.
class WorkerProcess {
 public:
  // The child also dies with the thread that calls this.
  WorkerProcess(const std::vector<std::string>& command, const FileDescriptor& operands);

  // Returns at once. The answer is due within `timeout`.
  void send(const std::string& line, std::chrono::seconds timeout);
  // Throws Dropped if the process ends, or is late.
  std::string receive();

 private:
  std::string last_output() const;

  FileDescriptor log_ = FileDescriptor::in_memory();
  FileDescriptor channel_;
  std::optional<Subprocess> process_;
  std::chrono::seconds timeout_{};
  Clock::time_point deadline_;
};

}  // namespace tilewright::peers
