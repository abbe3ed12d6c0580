#include "ops/plan.h"

#include <algorithm>
#include <utility>

#include "core/environment.h"
#include "ops/index_values.h"
#include "ops/op.h"
#include "ops/registry.h"

namespace tilewright {

Plan::Plan(Device& device, Problem problem, std::vector<PlannedBucket> buckets)
    : device_(&device),
      problem_(std::move(problem)),
      signature_(op_of(problem_).signature(problem_, device.info().target)),
      buckets_(std::move(buckets)),
      validates_indices_(environment_variable("TILEWRIGHT_VALIDATE").value_or("0") != "0") {
  for (const PlannedBucket& planned : buckets_) {
    Sizes bounds = signature_.bounds;
    bounds[0] = planned.bucket.limit;
    workspace_bytes_ = std::max(workspace_bytes_, planned.launcher->workspace_bytes(bounds));
  }
}

void Plan::launch(const Call& call) const {
  const Sizes sizes = signature_.measure(call, problem_);
  check_workspace(call);
  if (sizes[0] == 0) return;
  if (validates_indices_) op_of(problem_).validate_indices({*device_, problem_, signature_, call, sizes});
  if (device_->checks_accesses()) limit_accesses(call);
  // The last bucket ends at the bound, which `measure` has enforced.
  const PlannedBucket* planned = buckets_.data();
  while (planned->bucket.limit < sizes[0]) ++planned;
  planned->launcher->launch(call, sizes);
}

void Plan::check_workspace(const Call& call) const {
  if (workspace_bytes_ == 0) return;
  const size_t given = call.workspace == nullptr ? 0 : call.workspace_bytes;
  if (given < workspace_bytes_) {
    problem_.refuse(fmt::format("workspace has {} bytes but the plan needs {}", given, workspace_bytes_));
  }
  if (reinterpret_cast<uintptr_t>(call.workspace) % kWorkspaceAlignment != 0) {
    problem_.refuse(fmt::format("the address of workspace is not a multiple of {} bytes", kWorkspaceAlignment));
  }
}

void Plan::limit_accesses(const Call& call) const {
  std::array<Region, kMaxOperands + 1> regions;
  size_t count = 0;
  for (size_t i = 0; i < signature_.operands.size(); ++i) {
    const OperandSpec& spec = signature_.operands[i];
    if (spec.present) regions[count++] = {spec.name, *call.operands[i], spec.access != Access::read};
  }
  // Any one-byte type describes raw memory.
  const Tensor workspace = Tensor::dense(call.workspace, DType::e4m3fn, {static_cast<int64_t>(workspace_bytes_)});
  if (workspace_bytes_ != 0) regions[count++] = {"workspace", workspace, true};
  device_->limit_accesses({regions.data(), count});
}

}  // namespace tilewright
