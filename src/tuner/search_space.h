#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/config.h"
#include "core/device_info.h"
#include "core/problem.h"
#include "plan/kernel.h"

namespace tilewright::tuner {

// The configs that are valid for one problem on one device. Its arguments must outlive it.
class SearchSpace {
 public:
  SearchSpace(std::span<const Kernel* const> kernels, const Problem& problem, const DeviceInfo& device);

  // Whether the kernels offer more than one config, valid or not.
  bool has_choices() const;
  bool contains(const Config& config) const;
  // The cost model's choice for each kernel.
  std::vector<Config> defaults() const;
  // What differs from `config` in one parameter, by at most `reach` places in its list, smallest changes first. Where
  // that alone is invalid, as a larger tile may be without fewer stages, a second parameter gives way.
  std::vector<Config> neighbours(const Config& config, int64_t reach = kLargestSize) const;
  // The kernel's valid configs, among at most `max` combinations that are spread over all of them.
  std::vector<Config> spread(const Kernel& kernel, int64_t max) const;
  // Of a valid config, if its kernel has a cost model. It compares only with that kernel's other configs.
  std::optional<double> estimated_cost(const Config& config) const;
  // Null if the tuner doesn't consider that kernel.
  const Kernel* kernel_of(const Config& config) const;

 private:
  std::optional<Config> repaired(const Config& config, std::string_view fixed_parameter) const;

  const Problem& problem_;
  const DeviceInfo& device_;
  std::vector<const Kernel*> kernels_;
};

}  // namespace tilewright::tuner
