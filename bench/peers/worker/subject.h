#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "core/problem.h"
#include "plan/call.h"
#include "plan/runtime.h"

namespace tilewright::peers {

struct Job {
  Runtime& runtime;
  Stream stream;
  Problem problem;
  // In the op's order, on the host, in the file that the driver reads back. An absent one has no data.
  std::vector<Tensor> operands;
  std::array<float, kMaxScalars> scalars;
  int copies;
};

// One implementation's way of running one job, which must outlive it.
class Subject {
 public:
  struct Description {
    std::string version;
    std::vector<std::string> variants;
    double copied_bytes = 0;
  };

  virtual ~Subject() = default;
  virtual Description describe() const = 0;
  // Enqueues one launch, on the current copy of the operands.
  virtual void launch(int variant) = 0;
  // Moves on to the next copy.
  virtual void advance() {}
  // Launches once over the job's poisoned outputs, and writes the results back to them.
  virtual void run_once(int /*variant*/) {}
};

// These throw Dropped or Error if the implementation doesn't take the job.

// `name` is "selected" or a tier.
std::unique_ptr<Subject> make_ours(const std::string& name, const Job& job);
std::unique_ptr<Subject> make_copy(const Job& job);
std::unique_ptr<Subject> make_cublaslt(const Job& job);

}  // namespace tilewright::peers
