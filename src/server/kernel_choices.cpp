#include "server/kernel_choices.h"

#include <map>
#include <set>

#include "engine/engine.h"
#include "support/strings.h"

namespace tilewright::server {

std::vector<KernelChoice> list_kernels(const Engine& engine) {
  std::vector<KernelChoice> kernels;
  std::set<std::string> listed;
  for (const Operation& operation : engine.runner().builder().operations()) {
    for (const PlannedBucket& planned : operation.plan->buckets()) {
      const std::string problem = planned.bucket.problem.line();
      if (!listed.insert(problem).second) continue;
      kernels.push_back({problem, planned.chosen().config.text(), planned.chosen().rung});
    }
  }
  return kernels;
}

std::string count_by_rung(std::span<const KernelChoice> kernels) {
  std::map<Rung, int64_t> counts;
  for (const KernelChoice& kernel : kernels) ++counts[kernel.rung];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [rung, count] : counts) parts.push_back(fmt::format("{} {}", count, name_of(rung)));
  return join(parts, ", ");
}

}  // namespace tilewright::server
