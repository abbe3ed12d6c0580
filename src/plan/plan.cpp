#include "plan/plan.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "backends/emu/graph.h"
#include "plan/bad_index_report.h"
#include "plan/index_values.h"
#include "plan/op.h"
#include "plan/registry.h"
#include "support/environment.h"

namespace tilewright {

Plan::Plan(Device& device, Problem problem, std::vector<PlannedBucket> buckets)
    : device_(&device),
      problem_(std::move(problem)),
      op_(&op_of(problem_)),
      signature_(op_->signature(problem_, device.info().target)),
      buckets_(std::move(buckets)),
      index_check_(index_check_on(device.info().platform)) {
  for (const PlannedBucket& planned : buckets_) {
    Sizes bounds = signature_.bounds;
    bounds[0] = planned.bucket.limit;
    workspace_bytes_ = std::max(workspace_bytes_, planned.launcher->workspace_bytes(bounds));
  }
}

// With the variable set, `emu` does what a GPU would.
Plan::IndexCheck Plan::index_check_on(Platform platform) {
  const std::optional<std::string> wanted = environment_variable("TILEWRIGHT_VALIDATE");
  if (platform == Platform::cpu || (platform == Platform::emu && !wanted)) return IndexCheck::in_place;
  return wanted.value_or("0") != "0" ? IndexCheck::on_copies : IndexCheck::by_kernels;
}

void Plan::launch(const Call& call) const {
  if (call.bad_indices != nullptr) raise_bad_indices(*call.bad_indices, *device_);
  const Sizes sizes = signature_.measure(call, problem_);
  check_workspace(call);
  if (sizes[0] == 0) return;
  signature_.refuse_overlaps(call, workspace_of(call), problem_);
  if (index_check_ != IndexCheck::by_kernels) check_indices(call, sizes);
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

// Any one-byte type describes raw memory.
Tensor Plan::workspace_of(const Call& call) const {
  return Tensor::dense(call.workspace, DType::e4m3fn, {static_cast<int64_t>(workspace_bytes_)});
}

void Plan::check_indices(const Call& call, const Sizes& sizes) const {
  if (validates_indices()) return op_->validate_indices({device_, problem_, signature_, call, sizes});
  if (!device_->checks_accesses() || !emu::is_capturing()) {
    return op_->validate_indices({nullptr, problem_, signature_, call, sizes});
  }
  // The emulator's graph checks the indices of each replay.
  std::array<std::optional<Tensor>, kMaxOperands> tensors;
  for (int i = 0; i < kMaxOperands; ++i) {
    if (call.operands[i] != nullptr) tensors[i] = call[i];
  }
  emu::run_or_capture([op = op_, problem = problem_, signature = signature_, tensors, sizes] {
    Call replayed;
    std::ranges::transform(tensors, replayed.operands.begin(),
                           [](const auto& each) { return each ? &*each : nullptr; });
    op->validate_indices({nullptr, problem, signature, replayed, sizes});
  });
}

void Plan::limit_accesses(const Call& call) const {
  std::array<Region, kMaxOperands + 2> regions;
  size_t count = 0;
  for (size_t i = 0; i < signature_.operands.size(); ++i) {
    const OperandSpec& spec = signature_.operands[i];
    if (spec.present) regions[count++] = {spec.name, *call.operands[i], spec.access != Access::read};
  }
  if (workspace_bytes_ != 0) regions[count++] = {"workspace", workspace_of(call), true};
  if (call.bad_indices != nullptr) {
    regions[count++] = {"bad indices", Tensor::dense(call.bad_indices, DType::int32, {tw::kBadIndexKinds}), true};
  }
  device_->limit_accesses({regions.data(), count});
}

}  // namespace tilewright
