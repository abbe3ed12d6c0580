#include "plan/checking/self_check.h"

#include <algorithm>
#include <utility>

#include "plan/checking/check.h"
#include "plan/op.h"
#include "plan/registry.h"

namespace tilewright {

Verdict run_self_check(Device& device, const Kernel& kernel, const Problem& problem, const Params& params,
                       std::span<const Function> functions) {
  const DeviceInfo& info = device.info();
  const SelfCheckCase check = kernel.self_check_case(problem, params, info);
  if (!std::ranges::equal(kernel.sources(check.problem, check.params, info), kernel.sources(problem, params, info), {},
                          identity_of, identity_of)) {
    fail(ErrorKind::internal, "the self-check {} would test other code", check.problem.line());
  }
  const int64_t size = op_of(check.problem).signature(check.problem, info.target).bounds[0];
  PlannedBucket whole{.bucket = {size, check.problem},
                      .launcher = kernel.bind(check.problem, check.params, device, functions)};
  return check_plan(Plan(device, check.problem, {std::move(whole)}));
}

}  // namespace tilewright
