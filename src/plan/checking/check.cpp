#include "plan/checking/check.h"

#include <algorithm>
#include <cstring>

#include "plan/op.h"
#include "plan/registry.h"

namespace tilewright {
namespace {

constexpr size_t kWorkspaceGuardBytes = 256;
constexpr uint8_t kNanByte = 0xff;

Verdict check_untouched(const Signature& signature, const TestCase& before, const TestCase& after) {
  for (size_t i = 0; i < signature.operands.size(); ++i) {
    const OperandSpec& spec = signature.operands[i];
    if (!spec.present) continue;
    const HostTensor& was = before.operands[i];
    const HostTensor& now = after.operands[i];
    if (spec.access != Access::read) {
      if (!was.same_outside_elements(now)) return {.failure = fmt::format("memory beside {} was written", spec.name)};
    } else if (std::memcmp(was.storage().data(), now.storage().data(), was.storage().size()) != 0) {
      return {.failure = fmt::format("the input {} was written", spec.name)};
    }
  }
  return {};
}

}  // namespace

DeviceCase::DeviceCase(Device& device, const TestCase& inputs, size_t workspace_bytes, Stream stream)
    : device_(device), workspace_(device, workspace_bytes + 2 * kWorkspaceGuardBytes), views_(inputs.operands.size()) {
  for (size_t i = 0; i < inputs.operands.size(); ++i) {
    const HostTensor& tensor = inputs.operands[i];
    const DeviceBuffer& buffer = buffers_.emplace_back(device, tensor.storage().size());
    if (!tensor.present()) continue;
    device.copy_to_device(buffer.data(), tensor.storage().data(), buffer.bytes(), stream);
    views_[i] = tensor.view_in(buffer.data());
    call_.operands[i] = &views_[i];
  }
  device.fill(workspace_.data(), kNanByte, workspace_.bytes(), stream);
  call_.scalars = inputs.scalars;
  call_.workspace = workspace_.data() + kWorkspaceGuardBytes;
  call_.workspace_bytes = workspace_bytes;
  call_.stream = stream;
}

TestCase DeviceCase::download(const TestCase& inputs) const {
  device_.synchronize(call_.stream);
  TestCase outputs = inputs;
  for (size_t i = 0; i < buffers_.size(); ++i) {
    HostTensor& tensor = outputs.operands[i];
    if (tensor.present()) {
      device_.copy_to_host(tensor.storage().data(), buffers_[i].data(), buffers_[i].bytes(), call_.stream);
    }
  }
  return outputs;
}

bool DeviceCase::workspace_guards_intact() const {
  std::array<uint8_t, kWorkspaceGuardBytes> guard{};
  for (const size_t offset : {size_t{0}, workspace_.bytes() - guard.size()}) {
    device_.copy_to_host(guard.data(), workspace_.data() + offset, guard.size(), call_.stream);
    if (std::ranges::any_of(guard, [](uint8_t byte) { return byte != kNanByte; })) return false;
  }
  return true;
}

Outcome run_case(const Plan& plan, const TestCase& inputs) {
  const OwnedStream stream(plan.device());
  const DeviceCase on_device(plan.device(), inputs, plan.workspace_bytes(), stream.get());
  plan.launch(on_device.call());
  Outcome outcome{on_device.download(inputs)};
  outcome.verdict = check_untouched(plan.signature(), inputs, outcome.outputs);
  if (!on_device.workspace_guards_intact()) outcome.verdict &= {.failure = "memory beside the workspace was written"};
  return outcome;
}

Verdict check_case(const Plan& plan, const Problem& problem, const TestCase& inputs, Coverage coverage) {
  Outcome outcome = run_case(plan, inputs);
  outcome.verdict &= op_of(problem).verify(problem, inputs, outcome.outputs, coverage);
  return outcome.verdict;
}

Verdict check_plan(const Plan& plan, uint64_t seed, Coverage coverage) {
  const Problem& problem = plan.problem();
  return check_case(plan, problem, op_of(problem).make_case(problem, plan.device().info().target, seed), coverage);
}

}  // namespace tilewright
