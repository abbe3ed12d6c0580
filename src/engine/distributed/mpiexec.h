#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <vector>

#include "engine/distributed/descriptor.h"

namespace tilewright {

// MPI's launcher, as a child that starts ranks on this machine alone. It is ended with this object, or this process.
class Mpiexec {
 public:
  // Throws `unsupported` if there is none.
  Mpiexec(int64_t ranks, const std::vector<std::string>& command);
  ~Mpiexec();
  Mpiexec(const Mpiexec&) = delete;
  Mpiexec& operator=(const Mpiexec&) = delete;

  bool has_ended();
  // Asks it to end its ranks, and then itself.
  void terminate();
  // What it has printed, which matters only if the ranks don't start.
  std::string output() const { return output_.contents(); }

 private:
  std::string folder_;  // for its temporary files
  pid_t pid_ = 0;       // zero once it has ended
  Descriptor output_;
};

}  // namespace tilewright
