#include "tuner/search_space.h"

#include <algorithm>
#include <numeric>

#include "plan/ladder.h"

namespace tilewright::tuner {
namespace {

// `config` with one parameter moved by `step` places along its values, for each of the two directions that has room.
std::vector<Config> moved(const Config& config, const ParameterSpec& spec, int64_t step) {
  const std::string name(spec.name);
  const int64_t place = std::ranges::find(spec.values, config.params.at(name)) - spec.values.begin();
  std::vector<Config> configs;
  for (const int64_t other : {place + step, place - step}) {
    if (other >= 0 && other < std::ssize(spec.values)) configs.emplace_back(config).params[name] = spec.values[other];
  }
  return configs;
}

int64_t longest_list(const Kernel& kernel) {
  int64_t longest = 0;
  for (const ParameterSpec& spec : kernel.parameters()) longest = std::max(longest, std::ssize(spec.values));
  return longest;
}

}  // namespace

SearchSpace::SearchSpace(std::span<const Kernel* const> kernels, const Problem& problem, const DeviceInfo& device)
    : problem_(problem), device_(device) {
  for (const Kernel* kernel : kernels) {
    if (device.target.supports(kernel->tier()) && kernel->is_for(problem)) kernels_.push_back(kernel);
  }
}

const Kernel* SearchSpace::kernel_of(const Config& config) const {
  const auto found = std::ranges::find(kernels_, config.kernel, &Kernel::name);
  return found == kernels_.end() ? nullptr : *found;
}

bool SearchSpace::has_choices() const {
  return kernels_.size() > 1 || (kernels_.size() == 1 && longest_list(*kernels_.front()) > 1);
}

bool SearchSpace::contains(const Config& config) const {
  const Kernel* kernel = kernel_of(config);
  return kernel != nullptr && !why_invalid(*kernel, problem_, config.params, device_);
}

std::vector<Config> SearchSpace::defaults() const {
  std::vector<Config> configs;
  for (const Kernel* kernel : kernels_) {
    Config config{std::string(kernel->name()), kernel->default_params(problem_, device_)};
    if (contains(config)) configs.push_back(std::move(config));
  }
  return configs;
}

std::optional<Config> SearchSpace::repaired(const Config& config, std::string_view fixed_parameter) const {
  if (contains(config)) return config;
  for (const ParameterSpec& spec : kernel_of(config)->parameters()) {
    if (spec.name == fixed_parameter) continue;
    for (const Config& other : moved(config, spec, 1)) {
      if (contains(other)) return other;
    }
  }
  return std::nullopt;
}

std::vector<Config> SearchSpace::neighbours(const Config& config, int64_t reach) const {
  const Kernel* kernel = kernel_of(config);
  std::vector<Config> configs;
  for (int64_t step = 1; kernel != nullptr && step < longest_list(*kernel) && step <= reach; ++step) {
    for (const ParameterSpec& spec : kernel->parameters()) {
      for (const Config& other : moved(config, spec, step)) {
        const std::optional<Config> valid = repaired(other, spec.name);
        if (valid && std::ranges::find(configs, *valid) == configs.end()) configs.push_back(*valid);
      }
    }
  }
  return configs;
}

std::vector<Config> SearchSpace::spread(const Kernel& kernel, int64_t max) const {
  int64_t combinations = 1;
  for (const ParameterSpec& spec : kernel.parameters()) combinations *= std::ssize(spec.values);
  // A stride that shares no factor with the count visits each combination once, and the golden ratio spaces them
  // evenly.
  constexpr double kGoldenRatio = 0.6180339887;
  auto stride = static_cast<int64_t>(combinations * kGoldenRatio);
  while (std::gcd(stride, combinations) != 1) ++stride;
  std::vector<Config> configs;
  for (int64_t i = 0; i < std::min(max, combinations); ++i) {
    Config config{std::string(kernel.name())};
    int64_t digits = i * stride % combinations;
    for (const ParameterSpec& spec : kernel.parameters()) {
      config.params.emplace(spec.name, spec.values[digits % std::ssize(spec.values)]);
      digits /= std::ssize(spec.values);
    }
    if (contains(config)) configs.push_back(std::move(config));
  }
  return configs;
}

std::optional<double> SearchSpace::estimated_cost(const Config& config) const {
  return kernel_of(config)->estimated_cost(problem_, config.params, device_);
}

}  // namespace tilewright::tuner
