#include "engine/run/model_steps.h"

#include <algorithm>
#include <bit>

#include "engine/run/model_builder.h"
#include "plan/ladder.h"
#include "plan/op.h"
#include "plan/registry.h"

namespace tilewright {
namespace {

using Kind = ModelStep::Kind;

constexpr int64_t kSizeRatio = 4, kShortestPrefill = 16;

std::string shape_of(const Problem& problem) { return op_of(problem).resized(problem, 1).line(); }

bool is_tunable(const Operation& operation) { return op_of(operation.problem).is_tunable(operation.problem); }

// Each ends a bucket, so it is the size that was timed.
std::vector<int64_t> sizes_between(int64_t smallest, int64_t largest) {
  std::vector<int64_t> sizes;
  for (int64_t size = smallest; size < largest; size *= kSizeRatio) sizes.push_back(size);
  sizes.push_back(largest);
  return sizes;
}

// Zero if the step has no such launch.
int64_t rows_of(Launched launched, Kind kind, int64_t tokens) {
  if (launched == Launched::for_sampled_rows) return kind == Kind::decode ? tokens : 1;
  return launched == (kind == Kind::decode ? Launched::in_prefill : Launched::in_decode) ? 0 : tokens;
}

ModelStep step_of(const ModelBuilder& builder, const Target& target, Kind kind, int64_t tokens) {
  ModelStep step{kind, tokens};
  for (const Operation& operation : builder.operations()) {
    if (!is_tunable(operation)) continue;
    const std::vector<Bucket> buckets = buckets_of(operation.problem, target);
    for (const auto& [launched, count] : operation.launches) {
      const int64_t rows = rows_of(launched, kind, tokens);
      if (rows == 0) continue;
      const auto bucket = std::ranges::lower_bound(buckets, rows, {}, &Bucket::limit);
      if (bucket == buckets.end()) operation.problem.refuse("a step has more rows than this", ErrorKind::internal);
      step.launches.push_back({bucket->problem, count});
    }
  }
  return step;
}

}  // namespace

ModelSteps ModelSteps::of(const ModelBuilder& builder, const Target& target) {
  const EngineLimits& limits = builder.limits();
  ModelSteps all{.context = limits.context};
  for (const Operation& operation : builder.operations()) {
    if (!is_tunable(operation)) all.untuned_ops.emplace(operation.problem.op());
    if (operation.weights.empty()) continue;
    all.weights_by_shape[shape_of(operation.problem)].insert(operation.weights.begin(), operation.weights.end());
  }
  if (builder.parallelism().attention_groups() > 1 || builder.parallelism().replicates_dense()) {
    all.why_incomplete = "No step is added up, since with these parallel flags a rank's layers see different batches.";
    return all;
  }
  for (const int64_t sequences : sizes_between(1, limits.sequences)) {
    all.steps.push_back(step_of(builder, target, Kind::decode, sequences));
  }
  if (builder.expansion_rule().saving_per_score != 0) {
    all.why_incomplete = "Prefill is not added up, since MLA picks its kernels by the length of each cached prefix.";
    return all;
  }
  const auto within_context = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(limits.context)));
  const int64_t longest = limits.step_tokens <= limits.context ? limits.step_tokens : within_context;
  // A single token takes the kernels of decode.
  if (longest == 1) return all;
  for (const int64_t tokens : sizes_between(kShortestPrefill, longest)) {
    all.steps.push_back(step_of(builder, target, Kind::prefill, tokens));
  }
  return all;
}

std::set<std::string> ModelSteps::weights_of(const Problem& problem) const {
  const auto found = weights_by_shape.find(shape_of(problem));
  return found == weights_by_shape.end() ? std::set<std::string>() : found->second;
}

}  // namespace tilewright
