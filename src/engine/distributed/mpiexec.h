#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/file_descriptor.h"
#include "support/subprocess.h"

namespace tilewright {

// MPI's launcher, as a child that starts ranks on this machine alone. It is ended with this object, or this process.
class Mpiexec {
 public:
  // Throws `unsupported` if there is none.
  Mpiexec(int64_t ranks, const std::vector<std::string>& command);
  ~Mpiexec();

  bool has_ended() { return process_->has_ended(); }
  // Asks it to end its ranks, and then itself.
  void terminate();
  // What it has printed, which matters only if the ranks don't start.
  std::string output() const { return output_.contents(); }

 private:
  std::string folder_;  // for its temporary files
  FileDescriptor output_ = FileDescriptor::in_memory();
  std::optional<Subprocess> process_;
};

}  // namespace tilewright
