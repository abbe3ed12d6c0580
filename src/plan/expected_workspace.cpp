#include "plan/expected_workspace.h"

#include <utility>

#include "backends/host_device.h"
#include "plan/plan.h"

namespace tilewright {
namespace {

// A launcher is bound to a device, but only a launch uses more than its description.
class DescribedDevice final : public HostDevice {
 public:
  explicit DescribedDevice(DeviceInfo info) : info_(std::move(info)) {}

  const DeviceInfo& info() const override { return info_; }
  Function load(std::string_view, std::string_view, int, int) override { refuse(); }
  void launch(const Function&, int64_t, const void*, size_t, Stream) override { refuse(); }
  double time_us(Stream, const std::function<void()>&) override { refuse(); }

 private:
  [[noreturn]] void refuse() const { fail(ErrorKind::internal, "{} is only described, and runs nothing", info_.name); }

  DeviceInfo info_;
};

}  // namespace

size_t expected_workspace_bytes(const Problem& problem, const DeviceInfo& device, ConfigDatabase& configs) {
  DescribedDevice described(device);
  std::vector<PlannedBucket> buckets;
  for (const Bucket& bucket : buckets_of(problem, device.target)) {
    const bool is_served = offer_candidates(bucket.problem, device, configs, {}, [&](const Candidate& candidate) {
      if (!candidate.skip_reason.empty()) return false;
      const Params& params = candidate.config.params;
      const std::vector<Function> unloaded(candidate.kernel->sources(bucket.problem, params, device).size());
      buckets.push_back(
          {.bucket = bucket, .launcher = candidate.kernel->bind(bucket.problem, params, described, unloaded)});
      return true;
    });
    if (!is_served) fail(ErrorKind::unsupported, "{} has no kernel for {}", device.name, bucket.problem.line());
  }
  return Plan(described, problem, std::move(buckets)).workspace_bytes();
}

}  // namespace tilewright
