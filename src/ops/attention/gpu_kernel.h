#pragma once

#include "ops/attention/tiling.h"
#include "ops/kernel.h"

namespace tilewright::attention {

// `decode`: one launch, in which a small batch splits its keys among blocks, and then one that merges the splits.
class DecodeKernel final : public Kernel {
 public:
  DecodeKernel(std::string_view name, const Tiling& tiling);

  Params default_params(const Problem& problem, const DeviceInfo& device) const override;
  std::optional<std::string> why_unfit(const Problem& problem, const Params& params,
                                       const DeviceInfo& device) const override;
  std::vector<KernelSource> sources(const Problem& problem, const Params& params,
                                    const DeviceInfo& device) const override;
  Probe probe(const Problem& problem, const Params& params, const DeviceInfo& device) const override;
  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function> functions) const override;

 private:
  const Tiling& tiling_;
};

// `attention`: one launch for a mixed batch; or, with `decode_apart`, its sequences of one token as in DecodeKernel.
class UnifiedKernel final : public Kernel {
 public:
  UnifiedKernel(std::string_view name, const Tiling& tiling);

  Params default_params(const Problem& problem, const DeviceInfo& device) const override;
  std::optional<std::string> why_unfit(const Problem& problem, const Params& params,
                                       const DeviceInfo& device) const override;
  std::vector<KernelSource> sources(const Problem& problem, const Params& params,
                                    const DeviceInfo& device) const override;
  Probe probe(const Problem& problem, const Params& params, const DeviceInfo& device) const override;
  std::unique_ptr<Launcher> bind(const Problem& problem, const Params& params, Device& device,
                                 std::span<const Function> functions) const override;

 private:
  const Tiling& tiling_;
};

}  // namespace tilewright::attention
