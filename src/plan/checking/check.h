#pragma once

#include <cstdint>
#include <vector>

#include "plan/checking/test_case.h"
#include "plan/checking/verdict.h"
#include "plan/plan.h"

namespace tilewright {

// A test case in device memory, guards included, with a workspace full of NaN.
class DeviceCase {
 public:
  DeviceCase(Device& device, const TestCase& inputs, size_t workspace_bytes, Stream stream);
  DeviceCase(const DeviceCase&) = delete;
  DeviceCase& operator=(const DeviceCase&) = delete;

  const Call& call() const { return call_; }
  // Waits for the stream. `inputs` gives the layouts.
  TestCase download(const TestCase& inputs) const;
  bool workspace_guards_intact() const;

 private:
  Device& device_;
  std::vector<DeviceBuffer> buffers_;
  DeviceBuffer workspace_;
  std::vector<Tensor> views_;
  Call call_;
};

struct Outcome {
  TestCase outputs;
  Verdict verdict;  // fails if an input, a guard or a gap between rows has changed
};

// Runs the plan once, on a private stream.
Outcome run_case(const Plan& plan, const TestCase& inputs);

// Runs the plan on `inputs`, which fit `problem`, and compares the outputs with the reference.
Verdict check_case(const Plan& plan, const Problem& problem, const TestCase& inputs,
                   Coverage coverage = Coverage::every_row);

// As check_case, on seeded inputs of the plan's own problem.
Verdict check_plan(const Plan& plan, uint64_t seed = 0, Coverage coverage = Coverage::every_row);

}  // namespace tilewright
