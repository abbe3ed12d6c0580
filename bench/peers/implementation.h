#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "bench/peers/protocol.h"
#include "bench/peers/shared_case.h"
#include "bench/peers/worker_process.h"
#include "core/problem.h"

namespace tilewright::peers {

enum class Side { ours, peer, ceiling };

// The driver's end of one implementation. Each has a process of its own, so that a crash, a device fault or a hang
// costs only itself. The methods that wait for it throw Dropped.
class Implementation {
 public:
  struct Description {
    std::string name;
    Side side;
    std::vector<std::string> command;
    std::chrono::seconds patience;
    std::chrono::seconds time_to_start{};
    std::string absent;  // the reason, or empty
    std::string version;
  };

  struct Loaded {
    std::vector<std::string> variants;
    double tolerance = 0;     // if it must be looser than usual
    double copied_bytes = 0;  // read and written, by a launch of the copy
  };

  Implementation(Description description, const FileDescriptor& operands);

  const Description& description() const { return description_; }

  // Two steps, so that all can compile and upload at once.
  void start_loading(const Problem& problem, const SharedCase& operands, int copies);
  Loaded finish_loading();

  Timing time(const Burst& burst);
  // Leaves the outputs of one launch in the operands' file.
  void run_once(int variant);

 private:
  struct Reply;
  Reply receive();
  bool has_given_up();

  Description description_;
  const FileDescriptor& operands_;
  std::unique_ptr<WorkerProcess> process_;
  std::string op_;
  std::map<std::string, int> losses_;  // of its process, by op
};

}  // namespace tilewright::peers
