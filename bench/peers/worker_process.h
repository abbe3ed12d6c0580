#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>
#include <vector>

#include "bench/peers/memory_file.h"

namespace tilewright::peers {

using Clock = std::chrono::steady_clock;

// A child process that answers each line with a line. It is killed, with its own children, at the end of the scope.
class WorkerProcess {
 public:
  // The child also dies with the thread that calls this.
  WorkerProcess(const std::vector<std::string>& command, const MemoryFile& operands);
  ~WorkerProcess();
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;

  // Returns at once. The answer is due within `patience`.
  void send(const std::string& line, std::chrono::seconds patience);
  // Throws Dropped if the process ends, or is late.
  std::string receive();

 private:
  // Says how the process ended.
  std::string stop();
  std::string last_words() const;

  MemoryFile log_;
  int channel_ = -1;
  pid_t child_ = 0;
  std::chrono::seconds patience_{};
  Clock::time_point deadline_;
};

}  // namespace tilewright::peers
