#include <algorithm>
#include <utility>

#include "configs/misses.h"
#include "plan/admission.h"
#include "plan/op.h"
#include "plan/plan.h"
#include "plan/registry.h"
#include "support/log.h"
#include "support/strings.h"

namespace tilewright {
namespace {

std::string describe(const Candidate& candidate) {
  const std::string config = candidate.config.kernel.empty() ? "" : " (" + printable(candidate.config.text()) + ")";
  return fmt::format("{}{}: {}", name_of(candidate.rung), config, candidate.skip_reason);
}

void warn_of_failures(const Runtime& runtime, const PlannedBucket& planned) {
  for (const Candidate& candidate : planned.tried) {
    if (!candidate.failed) continue;
    warn_once(runtime.info().name + describe(candidate),
              fmt::format("{} skips the rung {}\n  problem: {}", runtime.info().name, describe(candidate),
                          planned.bucket.problem.line()));
  }
}

bool is_tuning_miss(const PlannedBucket& planned, const PlanOptions& options) {
  const Problem& problem = planned.bucket.problem;
  const bool looked_up = options.use_tuned && !options.config && op_of(problem).is_tunable(problem);
  return looked_up && planned.chosen().rung != Rung::exact;
}

void warn_of_portable_card(const DeviceInfo& device, const PlannedBucket& planned, const PlanOptions& options) {
  const auto& kernels = op_of(planned.bucket.problem).kernels();
  const bool loses_speed = std::ranges::find(kernels, Tier::matrix, &Kernel::tier) != kernels.end() &&
                           planned.chosen().kernel->tier() == Tier::portable && !device.target.supports(Tier::matrix);
  if (!loses_speed || options.names_kernel()) return;
  warn_once("portable " + device.name,
            fmt::format("{} runs on the portable tier, since Tilewright has no kernels for the matrix instructions of "
                        "{}. Large GEMMs and prefill are far below the card's speed",
                        device.name, device.target.arch));
}

void warn_of_untried(const DeviceInfo& device, const Problem& problem, Tier tier, std::string_view reason) {
  warn_once("trial " + device.name,
            fmt::format("{0} skips the {1} kernels that it has not yet checked, since {2}\n  To check them ahead, run "
                        "this with the card free, for each problem or with --model:\n  tilewright explain --device {0} "
                        "--tier {1} --all-buckets {3}",
                        device.name, name_of(tier), reason, problem.line()));
}

PlannedBucket plan_bucket(Runtime& runtime, const Problem& whole, Bucket bucket, const PlanOptions& options) {
  PlannedBucket planned{.bucket = std::move(bucket)};
  ErrorKind kind = options.config ? ErrorKind::invalid_input : ErrorKind::unsupported;
  const auto try_out = [&](Candidate candidate) {
    if (candidate.skip_reason.empty()) {
      try {
        admit(runtime, candidate, options, planned);
      } catch (const NoTrialProcess& obstacle) {
        candidate.skip_reason = obstacle.what();
        warn_of_untried(runtime.info(), whole, candidate.kernel->tier(), obstacle.what());
      } catch (const Error& error) {
        // A slower kernel would not bring memory back, and the plan would keep it for good.
        if (error.kind() == ErrorKind::out_of_memory) throw;
        kind = error.kind();
        candidate.skip_reason = error.what();
        candidate.failed = true;
      }
    }
    planned.tried.push_back(std::move(candidate));
    return planned.launcher != nullptr;
  };
  if (offer_candidates(planned.bucket.problem, runtime.info(), runtime.configs(), options, try_out)) {
    warn_of_failures(runtime, planned);
    warn_of_portable_card(runtime.info(), planned, options);
    const Problem& problem = planned.bucket.problem;
    if (is_tuning_miss(planned, options)) record_miss(op_of(problem).representative(problem).line());
    return planned;
  }
  std::string reasons = fmt::format("no kernel can run on {}", runtime.info().name);
  for (const Candidate& candidate : planned.tried) {
    const bool tuning_miss = candidate.rung < Rung::cost_model && !candidate.failed;
    if (!tuning_miss) reasons += "\n  " + describe(candidate);
  }
  planned.bucket.problem.refuse(reasons, kind);
}

}  // namespace

Plan prepare(Runtime& runtime, const Problem& problem, const PlanOptions& options) {
  op_of(problem).validate(problem);
  const auto slow_calls = runtime.device().allow_slow_calls();
  const auto trials_of_all_buckets = runtime.trial_process();
  std::vector<Bucket> buckets = buckets_of(problem, runtime.info().target);
  if (options.largest_bucket_only) buckets.erase(buckets.begin(), buckets.end() - 1);
  std::vector<PlannedBucket> planned;
  planned.reserve(buckets.size());
  for (Bucket& bucket : buckets) planned.push_back(plan_bucket(runtime, problem, std::move(bucket), options));
  return {runtime.device(), problem, std::move(planned)};
}

}  // namespace tilewright
