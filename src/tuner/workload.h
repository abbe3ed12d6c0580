#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "backends/device.h"
#include "plan/checking/test_case.h"
#include "plan/plan.h"
#include "tuner/statistics.h"

namespace tilewright::tuner {

// The operands of one problem at a time, in enough copies that a launch finds none of its own in the caches, as in a
// model whose other layers have run since. The memory is kept from one problem to the next.
class Workload {
 public:
  explicit Workload(Device& device) : device_(device), stream_(device) {}

  void load(const Problem& problem, const TestCase& inputs);
  // Warms the plan up. The result gives the time of one launch, and is good while the plan and this load last.
  Sampler sampler(const Plan& plan);
  // As `sampler`, but spends nothing on warming up, so the first samples may be too high.
  Sampler cold_sampler(const Plan& plan);

  size_t copies() const { return calls_.size(); }

 private:
  // A batch of launches, captured for the workspace that there was then.
  struct Batch {
    std::unique_ptr<Graph> graph;
    int launches = 0;
    size_t workspace_bytes = 0;
  };

  void enqueue(const Plan& plan, int launches);
  double time_launches(const Plan& plan, int launches);
  double time_replay(const Plan& plan, int min_launches, Batch& batch);
  void reserve(DeviceBuffer& buffer, size_t bytes);

  Device& device_;
  OwnedStream stream_;
  DeviceBuffer operands_;
  DeviceBuffer workspace_;
  std::vector<Tensor> views_;
  std::vector<Call> calls_;
  size_t next_call_ = 0;
};

// The time of one launch of the plan's own problem, with cold caches.
Estimate time_plan(Workload& workload, const Plan& plan);

}  // namespace tilewright::tuner
