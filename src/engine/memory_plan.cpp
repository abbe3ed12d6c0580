#include "engine/memory_plan.h"

#include <algorithm>
#include <cmath>

#include "core/log.h"

namespace tilewright {
namespace {

// Of what is free. The driver rounds allocations up, and needs some for graphs.
constexpr double kUsableShare = 0.98;

std::string in_units(double bytes) {
  return bytes < 1e8 ? fmt::format("{:.2f} MB", bytes / 1e6) : fmt::format("{:.2f} GB", bytes / 1e9);
}

std::string describe(const MemoryNeeds& needs, int64_t pages, const EngineLimits& limits) {
  const double cache = needs.page * static_cast<double>(pages);
  return fmt::format("{} (weights {}, KV cache {} for {} tokens, activations {})",
                     in_units(needs.weights + cache + needs.activations), in_units(needs.weights), in_units(cache),
                     pages * limits.page, in_units(needs.activations));
}

}  // namespace

MemoryNeeds MemoryNeeds::of(const Blueprint& blueprint, size_t workspace_bytes) {
  using Role = Blueprint::Role;
  MemoryNeeds needs{.activations = static_cast<double>(workspace_bytes)};
  for (const Blueprint::Memory& memory : blueprint.memory()) {
    if (memory.role == Role::cache) {
      needs.page += static_cast<double>(memory.tensor.slice(0, 0, 1).extent_bytes());
    } else if (memory.tensor.data == nullptr) {
      (memory.role == Role::weight ? needs.weights : needs.activations) +=
          static_cast<double>(memory.tensor.extent_bytes());
    }
  }
  return needs;
}

int64_t plan_cache_pages(const MemoryNeeds& needs, const EngineLimits& limits, const DeviceInfo& device,
                         int64_t free_bytes, double fraction) {
  const auto total = static_cast<double>(device.memory_bytes);
  const double allowed = fraction * total;
  const double budget = std::min(allowed, kUsableShare * static_cast<double>(free_bytes));
  const double fitting = std::floor((budget - needs.weights - needs.activations) / needs.page);
  const int64_t fewest = limits.pages_for(limits.context);
  if (fitting >= static_cast<double>(fewest)) {
    const auto pages = static_cast<int64_t>(std::min(fitting, static_cast<double>(limits.cache_pages)));
    log_at(LogLevel::info, "planning {} of {} on {}", describe(needs, pages, limits), in_units(budget), device.name);
    return pages;
  }
  const std::string bound = budget < allowed
                                ? fmt::format("{} are free", in_units(static_cast<double>(free_bytes)))
                                : fmt::format("--mem-fraction-static {} allows {}", fraction, in_units(allowed));
  const std::string advice = fitting >= 1
                                 ? fmt::format("--context {} would fit", static_cast<int64_t>(fitting) * limits.page)
                                 : "that leaves no room for a KV cache";
  fail(ErrorKind::out_of_memory, "the model needs {} but {} has {}, of which {}; {}", describe(needs, fewest, limits),
       device.name, in_units(total), bound, advice);
}

}  // namespace tilewright
