#include "ops/checking/self_check.h"

#include <algorithm>
#include <utility>

#include "ops/checking/check.h"
#include "ops/op.h"
#include "ops/registry.h"

namespace tilewright {

Verdict run_self_check(Device& device, const Kernel& kernel, const Problem& problem, const Params& params,
                       std::span<const Function> functions) {
  const DeviceInfo& info = device.info();
  const Probe probe = kernel.probe(problem, params, info);
  if (!std::ranges::equal(kernel.sources(probe.problem, probe.params, info), kernel.sources(problem, params, info), {},
                          identity_of, identity_of)) {
    fail(ErrorKind::internal, "the probe {} would test other code", probe.problem.line());
  }
  const int64_t size = op_of(probe.problem).signature(probe.problem, info.target).bounds[0];
  PlannedBucket whole{.bucket = {size, probe.problem},
                      .launcher = kernel.bind(probe.problem, probe.params, device, functions)};
  return check_plan(Plan(device, probe.problem, {std::move(whole)}));
}

}  // namespace tilewright
