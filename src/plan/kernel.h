#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/device.h"
#include "core/config.h"
#include "core/problem.h"
#include "jit/kernel_source.h"
#include "plan/call.h"

namespace tilewright {

// A kernel that is ready to run. It is immutable, and right for any run-time sizes.
class Launcher {
 public:
  virtual ~Launcher() = default;
  // Enough for every call whose sizes are within `bounds`.
  virtual size_t workspace_bytes(const Sizes& /*bounds*/) const { return 0; }
  // The call has passed Signature::measure, and sizes[0] is not zero. Allocates nothing and never synchronises.
  virtual void launch(const Call& call, const Sizes& sizes) const = 0;
};

struct ParameterSpec {
  std::string_view name;
  std::vector<int64_t> values;  // all that are allowed; the tuner searches their product
};

// A small run that reaches every path of a config: more tiles than stages, two splits, a ragged edge. It must give
// the same sources as the config that it stands for.
struct SelfCheckCase {
  Problem problem;
  Params params;
};

// One implementation of an op, on one tier. Its methods are pure functions, and get complete params whose values are
// among those listed.
class Kernel {
 public:
  struct Description {
    std::string name;  // in configs, like "gemm_matrix"
    Tier tier;
    int revision;  // raised when the parameters change their meaning or their speed
    std::vector<ParameterSpec> parameters;
  };

  explicit Kernel(Description description) : description_(std::move(description)) {}
  virtual ~Kernel() = default;

  std::string_view name() const { return description_.name; }
  Tier tier() const { return description_.tier; }
  int revision() const { return description_.revision; }
  std::span<const ParameterSpec> parameters() const { return description_.parameters; }

  // A tier may have several kernels, each for its own formats. It is asked nothing else about the others.
  virtual bool is_for(const Problem&) const { return true; }
  // The cost model's choice.
  virtual Params default_params(const Problem& problem, const DeviceInfo& device) const = 0;
  // The cycles that the cost model expects a valid config to take. They choose among an op's tiers, so those must count
  // alike. The tuner tries the cheapest configs first, and skips those that cost several times as much.
  virtual std::optional<double> estimated_cost(const Problem&, const Params&, const DeviceInfo&) const { return {}; }
  // Limits on shared memory and threads are checked for every kernel, from its sources; see why_invalid in ladder.h.
  virtual std::optional<std::string> why_unsupported(const Problem&, const Params&, const DeviceInfo&) const {
    return {};
  }
  // None on the simd tier.
  virtual std::vector<KernelSource> sources(const Problem&, const Params&, const DeviceInfo&) const { return {}; }
  virtual SelfCheckCase self_check_case(const Problem& problem, const Params& params,
                                        const DeviceInfo& device) const = 0;
  // `functions` are the sources, loaded, in their order.
  virtual std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                         std::span<const Function> functions) const = 0;

 private:
  Description description_;
};

// Like "gemm_matrix".
inline std::string kernel_name(std::string_view op, Tier tier) {
  return std::string(op).append("_").append(name_of(tier));
}

}  // namespace tilewright
